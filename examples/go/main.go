// Command writer stores a version from outside a browser, with nothing but the protos.
//
//	BORROWSER_URL=https://HOST:PORT BORROWSER_TOKEN=... writer SESSION DOMAIN
//
// It takes the session's writer lock and holds it while it reads NAME=VALUE lines from stdin.
// It then commits them as DOMAIN's cookies, in place of all that the session had.
// It exits with 3 if another version became active meanwhile.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	pb "borrowser/v1"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const pieceBytes = 256 << 10

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: writer SESSION DOMAIN < cookies")
		os.Exit(2)
	}
	err := write(os.Args[1], os.Args[2])
	if err == nil {
		return
	}
	switch info := errorInfo(err); info.GetReason() {
	case "VERSION_CONFLICT":
		fmt.Printf("conflict: based on version %s, but %s is active\n",
			info.Metadata["base_version"], info.Metadata["active_version"])
		os.Exit(3)
	case "":
		fmt.Fprintf(os.Stderr, "error: %v\n", err)
	default:
		fmt.Fprintf(os.Stderr, "error: %s [%s]\n", status.Convert(err).Message(), info.Reason)
	}
	os.Exit(1)
}

// errorInfo returns nil for an error that is not Borrowser's own.
func errorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "borrowser" {
			return info
		}
	}
	return nil
}

func write(session, domain string) error {
	ctx := metadata.AppendToOutgoingContext(context.Background(),
		"authorization", "Bearer "+os.Getenv("BORROWSER_TOKEN"))
	// The lock has a connection of its own, so that no upload delays a heartbeat.
	heartbeats, err := dial()
	if err != nil {
		return err
	}
	defer heartbeats.Close()
	bulk, err := dial()
	if err != nil {
		return err
	}
	defer bulk.Close()

	held, err := acquire(ctx, pb.NewLockServiceClient(heartbeats), session, time.Minute)
	if err != nil {
		return err
	}
	defer held.release()
	fmt.Printf("holding the lock at version %d\n", held.base)

	overlay, err := readCookies(os.Stdin, domain)
	if err != nil {
		return err
	}
	version, err := commit(ctx, pb.NewVersionServiceClient(bulk), held, overlay)
	if err == nil {
		fmt.Printf("committed version %d\n", version.Number)
	}
	return err
}

func dial() (*grpc.ClientConn, error) {
	address, err := url.Parse(os.Getenv("BORROWSER_URL"))
	if err != nil || address.Port() == "" {
		return nil, errors.New("set BORROWSER_URL to https://HOST:PORT")
	}
	if address.Scheme == "http" {
		return grpc.Dial(address.Host, grpc.WithInsecure())
	}
	return grpc.Dial(address.Host, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{})))
}

func readCookies(input io.Reader, domain string) (*pb.Overlay, error) {
	overlay, lines := &pb.Overlay{}, bufio.NewScanner(input)
	for lines.Scan() {
		name, value, found := strings.Cut(lines.Text(), "=")
		if !found {
			return nil, errors.New("a line has no '='; write each cookie as NAME=VALUE")
		}
		cookie := &pb.Cookie{Name: name, Value: value, Domain: domain, Path: "/", HttpOnly: true}
		overlay.Cookies = append(overlay.Cookies, cookie)
	}
	if lines.Err() == nil && len(overlay.Cookies) == 0 {
		return nil, errors.New("stdin had no cookies, and storing none would sign the session out")
	}
	return overlay, lines.Err()
}

func commit(ctx context.Context, versions pb.VersionServiceClient, held *lock, overlay *pb.Overlay) (*pb.Version, error) {
	data, err := proto.Marshal(overlay)
	if err != nil {
		return nil, err
	}
	// With this id, a commit whose answer was lost can be repeated.
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return nil, err
	}
	part := func(part *pb.StatePart) *pb.CommitVersionRequest {
		return &pb.CommitVersionRequest{Step: &pb.CommitVersionRequest_Part{Part: part}}
	}
	header := &pb.CommitHeader{Lease: held.lease, BaseVersion: held.base, RequestId: fmt.Sprintf("%x", id)}
	steps := []*pb.CommitVersionRequest{
		{Step: &pb.CommitVersionRequest_Header{Header: header}},
		part(&pb.StatePart{Kind: &pb.StatePart_OverlaySize{OverlaySize: uint64(len(data))}}),
	}
	for len(data) > 0 {
		size := len(data)
		if size > pieceBytes {
			size = pieceBytes
		}
		steps = append(steps, part(&pb.StatePart{Kind: &pb.StatePart_Data{Data: data[:size]}}))
		data = data[size:]
	}
	steps = append(steps, &pb.CommitVersionRequest{Step: &pb.CommitVersionRequest_Finish{Finish: &pb.CommitFinish{}}})

	for deadline := time.Now().Add(held.lease.Ttl.AsDuration()); ; time.Sleep(retryPause) {
		reply, err := upload(ctx, versions, steps)
		if !isTransient(err) || time.Now().After(deadline) {
			return reply.GetVersion(), err
		}
	}
}

func upload(ctx context.Context, versions pb.VersionServiceClient, steps []*pb.CommitVersionRequest) (*pb.CommitVersionResponse, error) {
	stream, err := versions.CommitVersion(ctx)
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		if stream.Send(step) != nil {
			break // The server has refused early, and the reply says why.
		}
	}
	return stream.CloseAndRecv()
}
