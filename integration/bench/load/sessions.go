package main

import (
	"fmt"
	"time"

	pb "stubs/borrowser"
)

const pageSize = 100

func numbered(n int) string { return fmt.Sprintf("%s-%06d", *name, n) }

// createSessions makes -count numbered sessions.
func createSessions() any {
	sessions := pb.NewSessionServiceClient(connect())
	inParallel(32, *count, func(n int) {
		must(sessions.CreateSession(signed, &pb.CreateSessionRequest{Name: numbered(n)}))
	})
	return *count
}

// listOnePage returns the seconds of -count calls for the first page of sessions.
func listOnePage() any {
	sessions := pb.NewSessionServiceClient(connect())
	seconds := make([]float64, 1+*count)
	for n := range seconds {
		started := time.Now()
		page := must(sessions.ListSessions(signed, &pb.ListSessionsRequest{PageSize: pageSize}))
		seconds[n] = time.Since(started).Seconds()
		expect(len(page.Sessions) == pageSize, "a full page")
	}
	return seconds[1:] // The first call also connects.
}
