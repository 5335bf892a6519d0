package main

import (
	"context"
	"fmt"
	"os"
	"time"

	pb "borrowser/v1"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

const retryPause = 100 * time.Millisecond

// A lock is a session's writer lock, renewed in the background until it is released.
type lock struct {
	lease *pb.Lease
	base  uint64 // The version that was active when it was granted.

	ctx    context.Context
	client pb.LockServiceClient
	stream pb.LockService_HoldLockClient
	hangUp context.CancelFunc
	stop   chan struct{}
	done   chan struct{}
}

func acquire(ctx context.Context, client pb.LockServiceClient, session string, wait time.Duration) (*lock, error) {
	l := &lock{ctx: ctx, client: client, stop: make(chan struct{}), done: make(chan struct{})}
	request := &pb.AcquireLock{Name: session, Wait: durationpb.New(wait)}
	reply, err := l.ask(&pb.HoldLockRequest{Action: &pb.HoldLockRequest_Acquire{Acquire: request}}, 2*wait)
	if err != nil {
		return nil, err
	}
	l.lease, l.base = reply.GetGranted().GetLease(), reply.GetGranted().GetSession().GetActiveVersion()
	go l.renew()
	return l, nil
}

// renew need not stop the program when the lock is lost: the vault refuses the commit.
func (l *lock) renew() {
	defer close(l.done)
	interval := l.lease.RenewInterval.AsDuration()
	for pause := interval; ; {
		select {
		case <-l.stop:
			return
		case <-time.After(pause):
		}
		_, err := l.ask(&pb.HoldLockRequest{Action: &pb.HoldLockRequest_Renew{Renew: l.lease}}, interval)
		switch {
		case err == nil:
			pause = interval
		case isTransient(err):
			pause = retryPause // A lock outlives its stream.
		default:
			fmt.Fprintf(os.Stderr, "cannot renew: %s\n", status.Convert(err).Message())
			return
		}
	}
}

// release saves the next writer from waiting for the lease to run out.
func (l *lock) release() {
	close(l.stop)
	<-l.done
	request := &pb.HoldLockRequest{Action: &pb.HoldLockRequest_Release{Release: l.lease}}
	_, err := l.ask(request, l.lease.Ttl.AsDuration())
	if isTransient(err) { // The stream may have broken since the last renewal.
		_, err = l.ask(request, l.lease.Ttl.AsDuration())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot release, so the lock will expire: %v\n", err)
	}
}

// ask sends a request and returns its answer, on a new stream if the last one broke.
func (l *lock) ask(request *pb.HoldLockRequest, timeout time.Duration) (reply *pb.HoldLockResponse, err error) {
	ctx := l.ctx
	if l.stream == nil {
		ctx, l.hangUp = context.WithCancel(l.ctx)
	}
	timer := time.AfterFunc(timeout, l.hangUp)
	defer func() {
		if timer.Stop(); err != nil {
			l.hangUp()
			l.stream = nil
		}
	}()
	if l.stream == nil {
		if l.stream, err = l.client.HoldLock(ctx); err != nil {
			return nil, err
		}
	}
	_ = l.stream.Send(request) // If this fails, Recv says why.
	for {
		if reply, err = l.stream.Recv(); err != nil || reply.GetWaiting() == nil {
			return reply, err
		}
	}
}

// isTransient counts a failure of the transport or of a proxy, which carries no reason.
func isTransient(err error) bool {
	return err != nil && (status.Code(err) == codes.Unavailable || errorInfo(err) == nil)
}
