package main

import (
	"context"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// signed carries Borrowser's token. etcd runs without authentication.
var signed = metadata.AppendToOutgoingContext(
	context.Background(), "authorization", "Bearer "+os.Getenv("BORROWSER_TOKEN"))

// connect opens a connection of its own, with the same options for Borrowser and for etcd.
func connect() *grpc.ClientConn {
	const window = 8 << 20
	return must(grpc.Dial(*address,
		grpc.WithInsecure(),
		grpc.WithNoProxy(),
		grpc.WithInitialWindowSize(window),
		grpc.WithInitialConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{}))))
}

// codec replaces that of Debian's gRPC, which predates the messages that protoc-gen-go writes.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

func (codec) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, message.(proto.Message))
}
