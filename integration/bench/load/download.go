package main

import (
	"io"
	"os"
	"path/filepath"

	pb "stubs/borrowser"
)

// download writes the active version's files into -folder, as a harness does for a borrow, and
// returns how many there were. The overlay is received and dropped: a harness keeps it in memory.
func download() any {
	request := &pb.DownloadVersionRequest{Name: *name}
	stream := must(pb.NewVersionServiceClient(connect()).DownloadVersion(signed, request))
	var file *os.File
	closeFile := func() {
		if file != nil {
			check(file.Close())
			file = nil
		}
	}
	for files := 0; ; {
		reply, err := stream.Recv()
		if err == io.EOF {
			closeFile()
			return files
		}
		check(err)
		switch part := reply.GetPart().GetKind().(type) {
		case *pb.StatePart_OverlaySize:
			closeFile()
		case *pb.StatePart_File:
			closeFile()
			path := filepath.Join(*folder, filepath.Clean("/"+part.File.Path))
			check(os.MkdirAll(filepath.Dir(path), 0o700))
			file = must(os.Create(path))
			files++
		case *pb.StatePart_Data:
			if file != nil {
				must(file.Write(part.Data))
			}
		}
	}
}
