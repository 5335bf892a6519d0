// Load is the part of the benchmark that Python is too slow for. Each command prints one line of
// JSON, and the first error ends the program.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"sync"
	"time"
)

var (
	address  = flag.String("address", "", "the server's HOST:PORT, or a PostgreSQL URL")
	name     = flag.String("name", "", "a session or key, or the prefix of numbered ones")
	folder   = flag.String("folder", "", "a profile folder")
	count    = flag.Int("count", 1, "how many clients, sessions, locks, versions or samples")
	size     = flag.Int("size", 4096, "the bytes in each commit")
	duration = flag.Duration("duration", time.Second, "how long to cycle")
)

var commands = map[string]func() any{
	"baseline-open":    baselineOpen,
	"baseline-restore": baselineRestore,
	"baseline-store":   baselineStore,
	"commit":           commitVersions,
	"create":           createSessions,
	"cycle":            func() any { return cycle(newVaultWriter) },
	"cycle-etcd":       func() any { return cycle(newEtcdWriter) },
	"download":         download,
	"hand-over":        handOver,
	"hold":             holdLocks,
	"list":             listOnePage,
	"site":             serveSite,
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	command, known := commands[flag.Arg(0)]
	if !known {
		log.Fatalf("usage: load [FLAGS] COMMAND; there is no command %q", flag.Arg(0))
	}
	check(json.NewEncoder(os.Stdout).Encode(command()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, what string) {
	if !holds {
		log.Fatalf("expected %s", what)
	}
}

// inParallel calls work with each number below total, on that many workers.
func inParallel(workers, total int, work func(int)) {
	var running sync.WaitGroup
	for worker := 0; worker < workers; worker++ {
		running.Add(1)
		go func(first int) {
			defer running.Done()
			for n := first; n < total; n += workers {
				work(n)
			}
		}(worker)
	}
	running.Wait()
}
