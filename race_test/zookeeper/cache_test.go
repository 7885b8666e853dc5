package zookeeper_test

import (
	"iter"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/zookeeper"
)

// The link is cut, so the store sees only the net effect: the key has a new value, and
// its Created differs from its Modified, just as after an update.
func TestS1_AMergedRecreationIsNoUpdate(t *testing.T) {
	b := newBed(t)
	st, links := b.cuttable()
	c, other := b.open(st), b.foreign()
	m, mirror := must(cache.NewMap(c, "t/", cache.String())), b.mirror(c, "t/")
	subscribe := func(events iter.Seq2[cache.Event[string], error]) func() cache.Event[string] {
		next, stop := iter.Pull2(events)
		t.Cleanup(stop)
		return func() cache.Event[string] {
			ev, err, _ := next()
			require.NoError(t, err)
			return ev
		}
	}
	fromMap, fromMirror := subscribe(m.Watch(b.ctx)), subscribe(mirror.Watch(b.ctx))
	fromMap() // each says first that it has begun
	fromMirror()
	old := must(m.Create(b.ctx, "a", "1"))
	require.Equal(t, cache.Created, fromMap().Kind)
	require.Equal(t, cache.Created, fromMirror().Kind)

	links.cut()
	path := b.root + "/t/a"
	must(other.Sync(path))
	require.NoError(t, other.Delete(path, -1))
	must(other.Create(path, []byte("2"), 0, anyone))
	must(other.Set(path, []byte("3"), -1))
	links.heal()
	for _, next := range []func() cache.Event[string]{fromMap, fromMirror} {
		ev := next()
		if ev.Kind == cache.Deleted {
			ev = next()
		}
		require.Equal(t, cache.Created, ev.Kind)
		require.Equal(t, "3", ev.New.Value())
	}
	require.ErrorIs(t, errOf(m.Put(b.ctx, "b", "", cache.IfAlive(old))), cache.ErrConflict)
	require.Zero(t, c.Stats().Reloads)
	require.Zero(t, must(c.Audit(b.ctx)).Mismatched)
}

func TestC11_ATakeoverFencesTheOldInstance(t *testing.T) {
	b := newBed(t)
	oldCache, newCache := b.open(b.store()), b.open(b.store())
	oldBrokers, newBrokers := b.mirror(oldCache, "brokers/"), b.mirror(newCache, "brokers/")
	oldSession, newSession := must(oldCache.NewSession(b.ctx, patience)), must(newCache.NewSession(b.ctx, patience))
	held := cache.IfHeld(must(oldBrokers.Create(b.ctx, "1", "old", cache.WithSession(oldSession))))

	// An edit from anywhere keeps the key's session, and so the guard.
	require.NoError(t, newCache.Sync(b.ctx))
	edited := must(newBrokers.Update(b.ctx, "1", func(string) (string, error) { return "edited", nil }))
	must(oldBrokers.Put(b.ctx, "work", "1", held))

	require.ErrorContains(t, errOf(newBrokers.Put(b.ctx, "1", "new", cache.WithSession(newSession))), "cannot change the lease")
	must(newBrokers.Delete(b.ctx, "1", cache.IfUnchanged(edited)))
	must(newBrokers.Create(b.ctx, "1", "new", cache.WithSession(newSession)))
	require.ErrorIs(t, errOf(oldBrokers.Put(b.ctx, "work", "2", held)), cache.ErrConflict)
	require.NoError(t, oldSession.Close())
	require.Equal(t, newSession.ID(), must(newBrokers.Refresh(b.ctx, "1")).Session())
	require.NoError(t, newSession.Close())
	require.ErrorIs(t, errOf(newBrokers.Peek("1")), cache.ErrNotFound)
}

func TestASessionEndsBeforeItsKeysGo(t *testing.T) {
	b := newBed(t)
	st, links := b.cuttable()
	c := b.open(st)
	m, other := b.mirror(c, ""), b.foreign()
	// The first write and the first connection are slow, so they come before the short session.
	must(m.Put(b.ctx, "first", ""))
	must(other.Sync(b.root))
	session := must(c.NewSession(b.ctx, 6*time.Second))
	must(m.Create(b.ctx, "a", "", cache.WithSession(session)))
	must(other.Sync(b.root))
	_, _, deleted, err := other.GetW(b.root + "/a")
	require.NoError(t, err)
	links.cut()
	require.Equal(t, zk.EventNodeDeleted, (<-deleted).Type)
	require.ErrorIs(t, session.Err(), cache.ErrSessionLost)
	links.heal()
}

// A change of ACL sends no event, and neither does any change while it lasts.
func TestAHiddenChangeMakesTheCacheStaleAndIsMended(t *testing.T) {
	b := newBed(t)
	c := b.open(b.dial(zookeeper.Config{RescanInterval: 20 * time.Millisecond}), cache.WithMaxStaleness(time.Second))
	m, other, path := b.mirror(c, ""), b.foreign(), b.root+"/a"
	must(m.Create(b.ctx, "a", "1"))
	must(other.SetACL(path, zk.WorldACL(zk.PermAll&^zk.PermRead), -1))
	must(other.Set(path, []byte("2"), -1))
	// A busy machine can make the cache stale for a moment, so first wait for the rescan.
	require.Eventually(t, func() bool { return c.Sync(b.ctx) != nil }, patience, 10*time.Millisecond)
	require.Eventually(t, func() bool { return errOf(m.Get(b.ctx, "a")) != nil }, patience, 10*time.Millisecond)
	require.ErrorIs(t, errOf(m.Get(b.ctx, "a")), cache.ErrStale)
	require.ErrorContains(t, c.Sync(b.ctx), `cannot read "`+path)

	must(other.SetACL(path, anyone, -1))
	require.Eventually(t, func() bool {
		e, err := m.Get(b.ctx, "a")
		return err == nil && e.Value() == "2"
	}, patience, 10*time.Millisecond)
}

// The key is then old, by its Created, and yet new to the cache.
func TestADirectoryThatGainsDataIsNoRestore(t *testing.T) {
	b := newBed(t)
	c, other := b.open(b.store()), b.foreign()
	mirror, session := b.mirror(c, "t/"), must(c.NewSession(b.ctx, patience))
	must(mirror.Put(b.ctx, "d/x", ""))
	must(other.Sync(b.root + "/t/d"))
	must(other.Set(b.root+"/t/d", []byte("v"), -1))
	require.Equal(t, "v", must(mirror.Refresh(b.ctx, "d")).Value())
	require.NoError(t, session.Err())
	require.Zero(t, c.Stats().Restores)
}
