package zookeeper_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// A mirrored is a cache behind proxies, with a mirror and a subscriber to it.
type mirrored struct {
	*bed
	links  links
	calls  *storetest.Faulty
	c      *cache.Cache
	m      *cache.Mirror[string]
	events chan cache.Event[string] // after Synced
}

const mirroredKeys = 1000

func newMirrored(b *bed) mirrored {
	st, links := b.cuttable()
	calls := storetest.Wrap(st)
	c := b.open(calls)
	// The subscriber never waits. One that fell behind would get only the net change,
	// in which a false deletion and its repair cancel out.
	x := mirrored{b, links, calls, c, b.mirror(c, ""), make(chan cache.Event[string], 10*mirroredKeys)}
	go func() {
		defer close(x.events)
		for ev := range x.m.Watch(b.ctx) {
			x.events <- ev
		}
	}()
	for ev := range x.events {
		if ev.Kind == cache.Synced {
			break
		}
	}
	return x
}

// syncUntil calls Sync, which waits for the store, until done accepts its result.
func (x mirrored) syncUntil(done func(error) bool) {
	for {
		err := x.c.Sync(x.ctx)
		if done(err) {
			return
		}
		require.NoError(x.t, x.ctx.Err(), "the last Sync said: %v", err)
	}
}

// requireRefused waits until the cache has reached the other data, and checks what it does then.
func (x mirrored) requireRefused() {
	t := x.t
	t.Helper()
	x.syncUntil(func(err error) bool {
		require.Error(t, err, "the cache has taken the other data for its own")
		return strings.Contains(err.Error(), "the store is refused")
	})
	for name, err := range map[string]error{
		"Sync":       x.c.Sync(x.ctx),
		"Get":        errOf(x.m.Get(x.ctx, "0")),
		"Put":        errOf(x.m.Put(x.ctx, "0", "new")),
		"Create":     errOf(x.m.Create(x.ctx, "new", "")),
		"NewSession": errOf(x.c.NewSession(x.ctx, patience)),
	} {
		require.ErrorIs(t, err, cache.ErrStale, name)
		require.ErrorContains(t, err, "the store is refused", name)
	}
	require.Equal(t, "ours", must(x.m.Peek("0")).Value())
}

// changes waits until the cache is fresh, and returns what the subscriber was told since the last call.
func (x mirrored) changes() (changes []string) {
	x.syncUntil(func(err error) bool { return err == nil })
	marker := rand.Text()
	must(x.m.Put(x.ctx, "1", marker))
	for ev := range x.events {
		switch {
		case ev.Kind == cache.Updated && ev.New.Value() == marker:
			return changes
		case ev.Kind == cache.Updated && ev.New.Value() == ev.Old.Value(): // a restore renews every entry
		default:
			changes = append(changes, fmt.Sprint(ev.Kind, " ", ev.Key))
		}
	}
	x.t.Fatal("the subscription ended")
	return nil
}

func TestW11_AnEmptiedOrForeignEnsembleIsRefused(t *testing.T) {
	t.Parallel() // after the other users of the shared ensemble
	e := zkserver.New(t, zkserver.Options{})
	theirs := newBed(t)
	ours := *theirs
	ours.Ensemble = e
	server := ours.Members[0]
	fill := func(b *bed, value string) {
		c := b.open(b.store())
		m := b.mirror(c, "")
		must(c.Txn(b.ctx, func(tx *cache.Tx) (err error) {
			for i := 0; i < mirroredKeys && err == nil; i++ {
				err = m.In(tx).Put(fmt.Sprint(i), value)
			}
			return err
		}))
		require.NoError(t, c.Close())
	}
	fill(theirs, "theirs")
	fill(&ours, "ours")

	t.Log("another ensemble, which has keys of the same names")
	x := newMirrored(&ours)
	commit, grant := x.calls.Hold(storetest.BeforeCommit, nil), x.calls.Hold(storetest.BeforeLease, nil)
	granted := testbed.Go(func() (*cache.Session, error) { return x.c.NewSession(x.ctx, time.Second) })
	delayed := testbed.Go(func() (*cache.Entry[string], error) { return x.m.Put(x.ctx, "0", "delayed") })
	<-commit.Reached()
	<-grant.Reached()
	x.links[0].Switch(theirs.Addrs()[0])
	x.requireRefused()
	commit.Release()
	grant.Release()
	require.ErrorContains(t, errOf(granted()), "was not sent")
	require.ErrorIs(t, errOf(delayed()), cache.ErrStale)
	require.Equal(t, "theirs", must(theirs.mirror(theirs.open(theirs.store()), "").Get(theirs.ctx, "0")).Value())
	x.links[0].Switch(server.Addr)
	require.Empty(t, x.changes())

	t.Log("an emptied data directory, and then a backup that lacks the last writes")
	backup := t.TempDir()
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir)))
	must(x.m.Put(x.ctx, "late", ""))
	require.Equal(t, []string{"created late"}, x.changes())
	require.NoError(t, server.Restore(t.TempDir()))
	x.requireRefused()
	written, _, err := ours.foreign().Exists(ours.root)
	require.NoError(t, err)
	require.False(t, written)
	require.NoError(t, server.Restore(backup))
	require.ElementsMatch(t, []string{"updated 1", "deleted late"}, x.changes(), "the last marker is lost too")
	require.Equal(t, mirroredKeys, must(x.m.Len()))
}

// The backup has the same root, so the store's identity stays.
func TestW11_ACommitThatWaitsForAConnectionDoesNotReachABackup(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.Ensemble = zkserver.New(t, zkserver.Options{})
	server, backup := b.Members[0], t.TempDir()
	st, links := b.cuttable()
	put := func(ctx context.Context, key string) error {
		return errOf(st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: b.root + "/" + key}}}))
	}
	require.NoError(t, put(b.ctx, "kept"))
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir)))
	require.NoError(t, put(b.ctx, "lost"))
	links.cut()
	require.NoError(t, server.Restore(backup))

	checked := make(chan struct{})
	late := testbed.Go(func() (struct{}, error) {
		return struct{}{}, put(recheck.With(b.ctx, func() error { close(checked); return nil }), "late")
	})
	<-checked
	links.heal()
	require.ErrorIs(t, errOf(late()), store.ErrRestored)
	written, _, err := b.foreign().Exists(b.root + "/late")
	require.NoError(t, err)
	require.False(t, written)
	require.NoError(t, put(b.ctx, "next"))
}

func TestW12_ACheckpointOfTheRunThatCreatedTheRootIsUsed(t *testing.T) {
	b := newBed(t)
	creatorDir, bystanderDir := t.TempDir(), t.TempDir()
	creator, bystander := b.open(b.store(), cache.WithCheckpoint(creatorDir)), b.open(b.store(), cache.WithCheckpoint(bystanderDir))
	b.mirror(bystander, "")
	must(b.mirror(creator, "").Put(b.ctx, "k", "v")) // which creates the root
	require.NoError(t, bystander.Sync(b.ctx))
	require.NoError(t, creator.Close())
	require.NoError(t, bystander.Close())

	for _, dir := range []string{creatorDir, bystanderDir} {
		c := b.open(b.store(), cache.WithCheckpoint(dir))
		b.mirror(c, "")
		require.NoError(t, c.Stats().Checkpoint.ReadErr)
	}
}
