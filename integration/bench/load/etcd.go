package main

import (
	"context"
	"fmt"
	"time"

	pb "stubs/etcd"
)

// etcdWriter sends what etcd's own client sends for a concurrency.Mutex that nobody else wants:
// one transaction to lock and one deletion to unlock, under a lease that is kept across cycles.
type etcdWriter struct {
	kv                pb.KVClient
	lease             int64
	key, locks, mine  []byte
	lockedAt, wroteAt int64
}

func newEtcdWriter(name string) writer {
	connection := connect()
	ttl := int64((*duration + time.Minute).Seconds())
	lease := must(pb.NewLeaseClient(connection).LeaseGrant(
		context.Background(), &pb.LeaseGrantRequest{Ttl: ttl})).Id
	return &etcdWriter{
		kv:    pb.NewKVClient(connection),
		lease: lease,
		key:   []byte("state/" + name),
		locks: []byte("lock/" + name + "/"),
		mine:  []byte(fmt.Sprintf("lock/%s/%x", name, lease)),
	}
}

func (w *etcdWriter) lock() {
	end := append([]byte{}, w.locks...)
	end[len(end)-1]++
	oldest := &pb.RangeRequest{
		Key: w.locks, RangeEnd: end, Limit: 1,
		SortOrder: pb.RangeRequest_ASCEND, SortTarget: pb.RangeRequest_CREATE,
	}
	reply := must(w.kv.Txn(context.Background(), &pb.TxnRequest{
		Compare: []*pb.Compare{createdAt(w.mine, 0)},
		Success: []*pb.RequestOp{{Put: &pb.PutRequest{Key: w.mine, Lease: w.lease}}, {Range: oldest}},
	}))
	w.lockedAt = reply.Header.Revision
	expect(reply.Succeeded && reply.Responses[1].Range.Kvs[0].CreateRevision == w.lockedAt, "the lock")
}

func (w *etcdWriter) commit(value []byte) {
	unchanged := &pb.Compare{
		Target: pb.Compare_MOD, Key: w.key, Value: &pb.Compare_ModRevision{ModRevision: w.wroteAt},
	}
	reply := must(w.kv.Txn(context.Background(), &pb.TxnRequest{
		Compare: []*pb.Compare{createdAt(w.mine, w.lockedAt), unchanged},
		Success: []*pb.RequestOp{{Put: &pb.PutRequest{Key: w.key, Value: value}}},
	}))
	expect(reply.Succeeded, "the compare-and-set to succeed")
	w.wroteAt = reply.Header.Revision
}

func (w *etcdWriter) release() {
	reply := must(w.kv.DeleteRange(context.Background(), &pb.DeleteRangeRequest{Key: w.mine}))
	expect(reply.Deleted == 1, "the lock to be released")
}

func createdAt(key []byte, revision int64) *pb.Compare {
	value := &pb.Compare_CreateRevision{CreateRevision: revision}
	return &pb.Compare{Target: pb.Compare_CREATE, Key: key, Value: value}
}
