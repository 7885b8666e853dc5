package faults_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
)

// A version is what a key holds. The zero version is absence.
type version struct {
	value             string
	created, modified cache.Revision
}

// A change is one event of one key.
type change struct {
	key string
	rev cache.Revision
	to  version
}

// An outsider writes and reads the truth with etcd's own client. It uses none
// of the code under test. Its keys are relative to prefix.
type outsider struct {
	t *testing.T
	*clientv3.Client
}

// persist repeats an idempotent call, which a change of leader may lose.
func persist[T any](t *testing.T, call func(context.Context) (T, error)) T {
	t.Helper()
	for wait, start := 500*time.Millisecond, time.Now(); ; wait = min(2*wait, patience/4) {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		v, err := call(ctx)
		if err == nil {
			cancel()
			return v
		}
		<-ctx.Done()
		cancel()
		require.Less(t, time.Since(start), patience, "the outsider's call fails: %v", err)
	}
}

func (o outsider) get(key string, opts ...clientv3.OpOption) *clientv3.GetResponse {
	o.t.Helper()
	return persist(o.t, func(ctx context.Context) (*clientv3.GetResponse, error) { return o.Get(ctx, key, opts...) })
}

// apply commits op exactly once, and returns a revision that includes it.
func (o outsider) apply(op clientv3.Op) cache.Revision {
	o.t.Helper()
	key, modified := string(op.KeyBytes()), int64(0)
	if kvs := o.get(key).Kvs; len(kvs) > 0 {
		modified = kvs[0].ModRevision
	}
	return cache.Revision(persist(o.t, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return o.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", modified)).Then(op).Commit()
	}).Header.Revision)
}

func (o outsider) put(key, value string) cache.Revision {
	o.t.Helper()
	return o.apply(clientv3.OpPut(prefix+key, value))
}

func (o outsider) remove(key string) cache.Revision {
	o.t.Helper()
	return o.apply(clientv3.OpDelete(prefix + key))
}

// pass takes the store's revision past rev, with no event under prefix.
func (o outsider) pass(rev cache.Revision) {
	o.t.Helper()
	for at := cache.Revision(0); at <= rev; {
		at = o.apply(clientv3.OpPut("/elsewhere", ""))
	}
}

func (o outsider) dump() map[string]version {
	o.t.Helper()
	all := map[string]version{}
	for _, kv := range o.get(prefix, clientv3.WithPrefix()).Kvs {
		c := changeOf(kv)
		all[c.key] = c.to
	}
	return all
}

// history returns every change after a revision. The store's last write must
// have been under prefix.
func (o outsider) history(after cache.Revision) (changes []change) {
	o.t.Helper()
	last := cache.Revision(o.get(prefix).Header.Revision)
	ctx, cancel := context.WithTimeout(o.t.Context(), patience)
	defer cancel()
	for resp := range o.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(int64(after)+1)) {
		require.NoError(o.t, resp.Err())
		for _, ev := range resp.Events {
			changes = append(changes, changeOf(ev.Kv))
		}
		if n := len(changes); n > 0 && changes[n-1].rev >= last {
			return changes
		}
	}
	require.FailNow(o.t, "the history ends early", "wanted revision %d", last)
	return nil
}

func changeOf(kv *mvccpb.KeyValue) change {
	c := change{key: strings.TrimPrefix(string(kv.Key), prefix), rev: cache.Revision(kv.ModRevision)}
	if kv.CreateRevision != 0 {
		c.to = version{string(kv.Value), cache.Revision(kv.CreateRevision), c.rev}
	}
	return c
}
