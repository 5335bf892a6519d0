package main

import (
	"crypto/rand"
	"encoding/base64"
	"sync/atomic"
	"time"
)

// A writer is one client, with a connection and a session or key of its own.
type writer interface {
	lock()
	// commit stores the value only if the lock is held and nobody else has stored one.
	commit(value []byte)
	release()
}

// cycle has -count writers lock, commit and release for -duration, and returns the seconds that
// passed for each cycle.
func cycle(newWriter func(name string) writer) any {
	once := func(w writer) {
		w.lock()
		w.commit(randomText(*size))
		w.release()
	}
	writers := make([]writer, *count)
	inParallel(*count, *count, func(n int) {
		writers[n] = newWriter(numbered(n))
		once(writers[n]) // Connections and caches are warm before the clock starts.
	})
	var cycles atomic.Int64
	started := time.Now()
	inParallel(*count, *count, func(n int) {
		for time.Since(started) < *duration {
			once(writers[n])
			cycles.Add(1)
		}
	})
	return time.Since(started).Seconds() / float64(cycles.Load())
}

// randomText looks like a token, and is never the same twice, so no store can skip it.
func randomText(length int) []byte {
	noise := make([]byte, length*3/4+3)
	must(rand.Read(noise))
	return []byte(base64.RawURLEncoding.EncodeToString(noise))[:length]
}
