package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// A trickle yields a key a second, as if each stood for a page of a large store.
type trickle struct {
	store.Store
	valueBytes atomic.Int64 // that it has yielded
	listings   atomic.Int64 // of a prefix, under way
}

func newTrickle(st store.Store) *trickle { return &trickle{Store: st} }

func (s *trickle) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		if req.Ranges[0].Prefix {
			s.listings.Add(1)
			defer s.listings.Add(-1)
		}
		for page, err := range s.Store.Read(ctx, req) {
			for _, kv := range page.KVs {
				select {
				case <-time.After(time.Second):
				case <-ctx.Done():
					yield(store.Page{}, ctx.Err())
					return
				}
				s.valueBytes.Add(int64(len(kv.Value)))
				if !yield(store.Page{Revision: page.Revision, KVs: []store.KeyValue{kv}}, nil) {
					return
				}
			}
			if len(page.KVs) == 0 && !yield(page, err) {
				return
			}
		}
	}
}

// refusing returns a mirror of ours, whose cache has been led to another store and has refused it.
func refusing(t *testing.T, ours store.Store) (*address, *cache.Cache, *cache.Mirror[string]) {
	st := newAddress(ours, "first")
	c := open(t, st, cache.WithoutBackgroundAudit())
	m := newMirror(t, c, "")
	st.moveTo(memory.New(), "second")
	time.Sleep(time.Minute)
	requireRefused(t, c, m, 5)
	return st, c, m
}

func TestW11_ARefusalEndsHoweverLongTheStoreTakesToRead(t *testing.T) {
	for name, tc := range map[string]struct {
		newKeys string // their names' start, which puts them before the cache's keys or after
		lead    func(*address, store.Store, string)
	}{
		"a long reload":                         {"z", (*address).moveTo},
		"a long search":                         {"a", (*address).moveTo},
		"a long reload, and a watch that stays": {"z", (*address).redirect},
		"a long search, and a watch that stays": {"a", (*address).redirect},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours := history(5)
				st, c, m := refusing(t, ours)
				for i := range 60 {
					put(ours, fmt.Sprint("/b/", tc.newKeys, i), "new")
				}
				reloads := c.Stats().Reloads
				large := newTrickle(ours)
				tc.lead(st, large, "first")
				require.Eventually(t, func() bool { return !c.Stats().Refused }, 5*time.Minute, time.Second)
				time.Sleep(3 * time.Second) // for a confirmation
				require.NoError(t, c.Stats().Err)
				require.Zero(t, large.listings.Load())
				require.Equal(t, reloads+1, c.Stats().Reloads)
				require.Equal(t, 65, must(m.Len()))
			})
		})
	}
}

// namesARevision picks out the reads of a search or a reload.
func namesARevision(call storetest.Call) bool { return call.Read.Revision != 0 }

func failSearches(link *storetest.Faulty, failure error) (stop func()) {
	return link.Intercept(func(_ context.Context, call storetest.Call) error {
		if namesARevision(call) {
			return failure
		}
		return nil
	})
}

// On etcd, reads of the past fail until the watches of the replaced store are closed.
func TestW11_ASearchThatFailsShowsNoStranger(t *testing.T) {
	for _, failure := range []error{store.ErrRestored, store.ErrUnavailable, store.ErrCompacted} {
		synctest.Test(t, func(t *testing.T) {
			ours := history(5)
			st, c, _ := refusing(t, ours)
			link := storetest.Wrap(ours)
			time.AfterFunc(time.Second, failSearches(link, failure))
			st.moveTo(link, "first")
			require.NoError(t, c.Sync(t.Context()), failure)
		})
	}
}

func TestW11_ASearchOfAStrangerThatFailsIsMadeAgainAtANewRevision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, c, _ := refusing(t, history(5))
		other := st.target().(*memory.Store)
		link := storetest.Wrap(other)
		search := link.Hold(storetest.BeforeRead, namesARevision)
		st.redirect(link, "second")
		synced := testbed.Go(func() (struct{}, error) { return struct{}{}, c.Sync(t.Context()) })
		<-search.Reached()
		put(other, "/elsewhere", "")
		require.NoError(t, other.Compact(2))
		search.Release()
		began := time.Now()
		require.ErrorContains(t, errOf(synced()), "refused")
		require.Less(t, time.Since(began), time.Second)
	})
}

func TestW11_ASearchThatIsDeniedIsNotMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, c, _ := refusing(t, history(5))
		link := storetest.Wrap(st.target())
		failSearches(link, errors.New("permission denied"))
		st.redirect(link, "second")
		began := time.Now()
		require.ErrorContains(t, c.Sync(t.Context()), "refused")
		require.Zero(t, time.Since(began))
	})
}

func TestW11_ARefusingCacheSaysWhatKeepsItFromItsStore(t *testing.T) {
	for name, harm := range map[string]func(store.Store, error) store.Store{
		"reads":   func(st store.Store, err error) store.Store { return unreadable{st, err} },
		"watches": func(st store.Store, err error) store.Store { return unwatchable{st, err} },
		"searches": func(st store.Store, err error) store.Store {
			link := storetest.Wrap(st)
			failSearches(link, err)
			return link
		},
	} {
		for _, cause := range []error{fmt.Errorf("%w: no route", store.ErrUnavailable), errors.New("permission denied")} {
			synctest.Test(t, func(t *testing.T) {
				ours := history(5)
				st, c, m := refusing(t, ours)
				stranger, refusal := st.target(), c.Stats().Err.Error()
				require.NotContains(t, refusal, "failed")
				moveTo := func(to store.Store, cluster string) {
					st.moveTo(to, cluster)
					time.Sleep(time.Minute)
				}
				moveTo(harm(ours, cause), "first")
				for _, err := range []error{c.Stats().Err, errOf(m.Get(t.Context(), "k0001"))} {
					require.ErrorIs(t, err, cache.ErrStale, name)
					require.NotErrorIs(t, err, cause, name)
					require.ErrorContains(t, err, refusal+". A recent request to the store failed: "+cause.Error(), name)
				}
				moveTo(stranger, "second")
				require.EqualError(t, c.Stats().Err, refusal, name)

				moveTo(harm(ours, cause), "first")
				moveTo(ours, "first")
				require.NoError(t, c.Stats().Err, name)
				moveTo(stranger, "second")
				err := errOf(m.Put(t.Context(), "k0001", "new"))
				require.ErrorContains(t, err, refusal, name)
				require.NotContains(t, err.Error(), "failed", name)
			})
		}
	}
}

// A watcher may ride out an outage in silence, so that only confirmations fail.
func TestW11_ARefusingCacheReportsAnOutageThatLeavesItsWatchOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, c, _ := refusing(t, history(5))
		stranger, refusal := st.target(), c.Stats().Err.Error()
		st.redirect(unreadable{stranger, store.ErrUnavailable}, "second")
		time.Sleep(time.Minute)
		require.EqualError(t, c.Stats().Err, refusal+". A recent request to the store failed: "+store.ErrUnavailable.Error())
		st.redirect(stranger, "second")
		time.Sleep(time.Minute)
		require.EqualError(t, c.Stats().Err, refusal)
	})
}

// An unwatchable store opens no watch.
type unwatchable struct {
	store.Store
	err error
}

func (s unwatchable) Watch(context.Context, store.WatchRequest) (store.Watcher, error) {
	return nil, s.err
}

// An unreadable store fails every read.
type unreadable struct {
	store.Store
	err error
}

func (s unreadable) Read(context.Context, store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) { yield(store.Page{}, s.err) }
}

func TestW11_ASyncThatMeetsTheFirstRefusalFailsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, other := newAddress(history(5), "first"), memory.New()
		c := open(t, st, cache.WithoutBackgroundAudit())
		newMirror(t, c, "")
		for i := range 8 {
			put(other, fmt.Sprint("/b/a", i), "theirs")
		}
		st.moveTo(newTrickle(other), "second")
		time.Sleep(time.Second)
		began := time.Now()
		require.ErrorContains(t, c.Sync(t.Context()), "refused")
		require.LessOrEqual(t, time.Since(began), 10*time.Second)
	})
}

func TestW11_SyncOutlastsTheRefusalOfAStrangerThatHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, other := history(5), storetest.Wrap(memory.New())
		st := newAddress(ours, "first")
		c := open(t, st, cache.WithoutBackgroundAudit())
		newMirror(t, c, "")
		lastRead := other.Hold(storetest.AfterRead, func(call storetest.Call) bool { return namesARevision(call) && !call.Read.KeysOnly })
		st.moveTo(other, "second")
		<-lastRead.Reached()
		st.moveTo(ours, "first")
		time.AfterFunc(time.Second, lastRead.Release)
		require.NoError(t, c.Sync(t.Context()))
		require.Contains(t, kinds(c.Stats().Transitions), cache.TransitionRefused)
	})
}

func TestW11_ARefusingCacheReadsNoValueOfAnotherKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, c, m := refusing(t, history(5))
		other := newTrickle(st.target())
		put(other, "/b/theirs", "value")
		st.redirect(other, "second")
		time.Sleep(time.Minute)
		requireRefused(t, c, m, 5)
		require.Zero(t, other.valueBytes.Load())
	})
}

func TestW11_ALargeStrangerIsSearchedOnceAtATimeAndSyncFailsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, c, _ := refusing(t, history(5))
		for i := range 120 {
			put(st.target(), fmt.Sprint("/b/a", i), "theirs")
		}
		other := newTrickle(st.target())
		st.redirect(other, "second")
		for range 30 {
			began := time.Now()
			require.ErrorContains(t, c.Sync(t.Context()), "refused")
			require.LessOrEqual(t, time.Since(began), 11*time.Second)
			require.LessOrEqual(t, other.listings.Load(), int64(1))
		}
	})
}

// A lateDenial calls meanwhile before it passes on an answer that there is no such lease.
type lateDenial struct {
	store.Store
	meanwhile func()
}

func (s *lateDenial) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	lease, err := s.Store.Lease(ctx, req)
	if errors.Is(err, store.ErrLeaseNotFound) {
		s.meanwhile()
	}
	return lease, err
}

// leading returns a session that has the key "leader" in m.
func leading(t *testing.T, c *cache.Cache, m *cache.Mirror[string]) *cache.Session {
	session := must(c.NewSession(t.Context(), time.Hour))
	must(m.Put(t.Context(), "leader", "me", cache.WithSession(session)))
	return session
}

// A stranger has no such lease. The store that the cache then asks for a confirmation is its own.
func TestW11_ALeaseIsRevokedThoughTheStoreReturnsJustAfterAStrangerAnswers(t *testing.T) {
	for name, tc := range map[string]struct {
		away       time.Duration
		noticed    bool
		lostDelete bool
	}{
		"refused before": {away: time.Minute, noticed: true},
		"refused since":  {noticed: true},
		"never noticed":  {},
		"after a deletion that may have happened": {lostDelete: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, ours := t.Context(), history(5)
				st := newAddress(ours, "first")
				link := &lateDenial{Store: st}
				faulty := storetest.Wrap(link)
				c := open(t, faulty)
				m := newMirror(t, c, "")
				session := leading(t, c, m)
				if tc.lostDelete {
					faulty.Hold(storetest.BeforeCommit, nil).Fail(store.ErrUnknownOutcome)
					require.ErrorIs(t, errOf(m.Delete(ctx, "leader")), store.ErrUnknownOutcome)
				}
				var refusal error
				link.meanwhile = func() {
					if tc.noticed {
						refusal = c.Sync(ctx)
					}
					st.moveTo(ours, "first")
				}
				st.redirect(memory.New(), "second")
				time.Sleep(tc.away)

				require.NoError(t, session.Close())
				require.Equal(t, tc.noticed, errors.Is(refusal, cache.ErrStale))
				require.ErrorIs(t, errOf(m.Get(ctx, "leader")), cache.ErrNotFound)
			})
		})
	}
}

func TestW11_ClosingARefusingCacheSaysThatKeysMayBeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newAddress(history(5), "first")
		c := must(cache.Open(t.Context(), st, "/b/"))
		session := leading(t, c, newMirror(t, c, ""))
		st.moveTo(memory.New(), "second")
		time.Sleep(time.Minute)
		require.ErrorContains(t, c.Close(), "the keys of 1 sessions may exist")
		require.ErrorContains(t, session.Close(), "may not be the one that granted it")
	})
}
