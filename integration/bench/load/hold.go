package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	locksPerConnection = 100
	retryPause         = 200 * time.Millisecond
)

type holding struct {
	Lost int `json:"lost"`
	// For each lock, the longest time from sending one renewal to the answer to the next.
	LongestGaps []float64 `json:"longest_gaps"`
}

// holdLocks takes -count locks, each on a stream of its own as a real holder has, prints `ready`,
// and renews them until its stdin ends. A lock is lost if a renewal is refused or comes after the TTL:
// with no waiter the vault would forgive that, but a waiter could have taken the lock.
func holdLocks() any {
	connections := make([]*grpc.ClientConn, *count/locksPerConnection+1)
	for n := range connections {
		connections[n] = connect()
	}
	result := holding{LongestGaps: make([]float64, *count)}
	failures := make([]error, *count)
	stop := make(chan struct{})
	var holders sync.WaitGroup
	inParallel(32, *count, func(n int) {
		w := openWriter(connections[n/locksPerConnection], numbered(n))
		asked := time.Now()
		w.lock()
		holders.Add(1)
		go func() {
			defer holders.Done()
			result.LongestGaps[n], failures[n] = keepRenewing(w, asked, stop)
		}()
	})
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
	close(stop)
	holders.Wait()
	for _, failure := range failures {
		if failure != nil {
			if result.Lost++; result.Lost == 1 {
				log.Printf("a lock was lost: %v", failure)
			}
		}
	}
	return result
}

// keepRenewing renews once more after stop, which shows that the lock was held to the end. As the
// API asks of a holder, it answers UNAVAILABLE by renewing on a new stream.
func keepRenewing(w *vaultWriter, renewed time.Time, stop <-chan struct{}) (float64, error) {
	var longest time.Duration
	for stopped := false; !stopped; {
		time.Sleep(time.Until(renewed.Add(w.lease.RenewInterval.AsDuration())))
		select {
		case <-stop:
			stopped = true
		default:
		}
		sent, lapses := time.Now(), renewed.Add(w.lease.Ttl.AsDuration())
		err := w.renew()
		for status.Code(err) == codes.Unavailable && time.Now().Before(lapses) {
			time.Sleep(retryPause)
			sent = time.Now()
			w.openLockStream()
			err = w.renew()
		}
		if gap := time.Since(renewed); gap > longest {
			longest = gap
		}
		if err == nil && time.Now().After(lapses) {
			err = fmt.Errorf("it went %v without a renewal", longest)
		}
		if err != nil {
			return longest.Seconds(), err
		}
		renewed = sent
	}
	return longest.Seconds(), nil
}
