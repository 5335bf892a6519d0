package main

import (
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "stubs/borrowser"
)

// vaultWriter writes to a session that exists. It keeps one HoldLock stream across cycles.
type vaultWriter struct {
	name     string
	service  pb.LockServiceClient
	locks    pb.LockService_HoldLockClient
	versions pb.VersionServiceClient
	lease    *pb.Lease
	active   uint64
}

func newVaultWriter(name string) writer { return openWriter(connect(), name) }

func openWriter(connection *grpc.ClientConn, name string) *vaultWriter {
	w := &vaultWriter{
		name:     name,
		service:  pb.NewLockServiceClient(connection),
		versions: pb.NewVersionServiceClient(connection),
	}
	w.openLockStream()
	return w
}

func (w *vaultWriter) openLockStream() { w.locks = must(w.service.HoldLock(signed)) }

func (w *vaultWriter) lock() {
	w.askForLock()
	w.awaitGrant()
}

func (w *vaultWriter) askForLock() {
	acquire := &pb.AcquireLock{Name: w.name, Wait: durationpb.New(time.Minute)}
	check(w.locks.Send(&pb.HoldLockRequest{Action: &pb.HoldLockRequest_Acquire{Acquire: acquire}}))
}

func (w *vaultWriter) awaitGrant() {
	for {
		if granted := must(w.locks.Recv()).GetGranted(); granted != nil {
			w.lease, w.active = granted.Lease, granted.Session.ActiveVersion
			return
		}
	}
}

func (w *vaultWriter) renew() error {
	err := w.locks.Send(&pb.HoldLockRequest{Action: &pb.HoldLockRequest_Renew{Renew: w.lease}})
	if err == nil || err == io.EOF { // After EOF, the reply has the cause.
		_, err = w.locks.Recv()
	}
	return err
}

func (w *vaultWriter) commit(value []byte) {
	item := &pb.StorageItem{NameJson: `"token"`, ValueJson: `"` + string(value) + `"`}
	origin := &pb.OriginStorage{Origin: "http://app.localhost", LocalStorage: []*pb.StorageItem{item}}
	overlay := must(proto.Marshal(&pb.Overlay{Origins: []*pb.OriginStorage{origin}}))
	header := &pb.CommitHeader{Lease: w.lease, BaseVersion: w.active}
	part := func(part *pb.StatePart) *pb.CommitVersionRequest {
		return &pb.CommitVersionRequest{Step: &pb.CommitVersionRequest_Part{Part: part}}
	}
	stream := must(w.versions.CommitVersion(signed))
	for _, request := range []*pb.CommitVersionRequest{
		{Step: &pb.CommitVersionRequest_Header{Header: header}},
		part(&pb.StatePart{Kind: &pb.StatePart_OverlaySize{OverlaySize: uint64(len(overlay))}}),
		part(&pb.StatePart{Kind: &pb.StatePart_Data{Data: overlay}}),
		{Step: &pb.CommitVersionRequest_Finish{Finish: &pb.CommitFinish{}}},
	} {
		if err := stream.Send(request); err != io.EOF { // After EOF, the reply has the cause.
			check(err)
		}
	}
	expect(must(stream.CloseAndRecv()).Version.Number == w.active+1, "the next version")
}

func (w *vaultWriter) release() {
	w.askToRelease()
	w.awaitRelease()
}

func (w *vaultWriter) askToRelease() {
	check(w.locks.Send(&pb.HoldLockRequest{Action: &pb.HoldLockRequest_Release{Release: w.lease}}))
}

func (w *vaultWriter) awaitRelease() {
	expect(must(w.locks.Recv()).GetReleased() != nil, "the lock to be released")
}

// commitVersions gives the session -name a history of -count versions.
func commitVersions() any {
	w := newVaultWriter(*name)
	for n := 0; n < *count; n++ {
		w.lock()
		w.commit(randomText(*size))
		w.release()
	}
	return *count
}

// handOver passes a lock back and forth, and returns the seconds from each release being sent to
// the waiter's grant.
func handOver() any {
	holder, waiter := openWriter(connect(), *name), openWriter(connect(), *name)
	holder.lock()
	seconds := make([]float64, *count)
	for n := range seconds {
		waiter.askForLock()
		expect(must(waiter.locks.Recv()).GetWaiting() != nil, "the waiter to queue")
		started := time.Now()
		holder.askToRelease()
		waiter.awaitGrant()
		seconds[n] = time.Since(started).Seconds()
		holder.awaitRelease()
		holder, waiter = waiter, holder
	}
	holder.release()
	return seconds
}
