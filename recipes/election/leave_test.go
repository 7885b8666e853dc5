package election_test

import (
	"bytes"
	"context"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// onlyKey returns the one candidate in the store.
func onlyKey(t *testing.T, b *testbed.Bed) (kv store.KeyValue) {
	t.Helper()
	all := b.Dump("e/")
	require.Len(t, all, 1)
	for _, kv = range all {
		break
	}
	return kv
}

// keepRenewing stands for an etcd that keeps restarting, which renews every lease.
func keepRenewing(t *testing.T, b *testbed.Bed, lease store.LeaseID) {
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); t.Context().Err() == nil; <-tick {
			_, _ = b.Direct.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease}) // until it is revoked
		}
	})
}

func TestC8_ALostTermsPlaceIsFreedOnceTheStoreAnswers(t *testing.T) {
	t.Parallel()
	for name, resign := range map[string]bool{"with Resign": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				c, e := join(t, b.Store, election.WithTTL(3*time.Second))
				_, rival := join(t, b.Direct)
				old := must(e.Campaign(ctx, "old"))
				keepRenewing(t, b, onlyKey(t, b).Lease)
				b.Store.Cut()
				<-old.Context().Done()
				if resign {
					require.ErrorIs(t, old.Resign(), cache.ErrUnavailable)
				}
				b.Store.Heal()
				term, err := rival.Campaign(ctx, "new")
				require.NoError(t, err)
				require.ErrorIs(t, errOf(must(cache.NewMap(c, "", cache.String())).Put(ctx, "k", "", old.Guard())), election.ErrDeposed)
				require.NoError(t, old.Resign())
				require.NoError(t, term.Resign())
			})
		})
	}
}

func TestC9_CloseWaitsForThePlaceOrSaysThatItIsNotFree(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, e := join(t, b.Store, election.WithTTL(time.Hour))
		must(e.Campaign(t.Context(), "leader"))
		_, waiting := enter(t.Context(), b, e, "waiting")
		require.NoError(t, e.Close())
		require.Empty(t, b.Dump(""))
		require.ErrorIs(t, errOf(waiting()), cache.ErrClosed)
		require.ErrorIs(t, errOf(e.Leader()), cache.ErrClosed)
		require.ErrorIs(t, errOf(e.Campaign(t.Context(), "late")), cache.ErrClosed)

		e = must(election.Open(t.Context(), c, "e/", election.WithTTL(time.Hour)))
		term := must(e.Campaign(t.Context(), "cut off"))
		b.Store.Cut()
		require.ErrorIs(t, e.Close(), cache.ErrUnavailable)
		require.ErrorIs(t, c.Close(), cache.ErrUnavailable)
		require.ErrorIs(t, term.Resign(), cache.ErrUnavailable)
	})
}

func TestC9_ClosingTheCacheWaitsForARevocationInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c, e := join(t, b.Store)
		must(e.Campaign(t.Context(), "leader"))
		b.Store.Delay(storetest.BeforeLease, time.Second)
		closed := testbed.Go(func() (struct{}, error) { return struct{}{}, e.Close() })
		synctest.Wait()
		require.NoError(t, c.Close())
		require.Empty(t, b.Dump(""))
		must(closed())
	})
}

func TestATermEndsWhenAnOutsiderTakesItsKey(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		var log bytes.Buffer
		c := must(cache.Open(ctx, b.Store, "", cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
		defer c.Close()
		e := must(election.Open(ctx, c, "e/", election.WithTTL(time.Hour)))
		data := must(cache.NewMap(c, "data/", cache.String()))
		foreign := must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Hour})).ID
		rewrite := func(kv store.KeyValue, lease store.LeaseID) {
			b.Commit(store.Txn{Puts: []store.Put{{Key: kv.Key, Value: kv.Value, Lease: lease}}})
		}
		for _, take := range []func(store.KeyValue){
			func(kv store.KeyValue) { rewrite(kv, 0) },
			func(kv store.KeyValue) { rewrite(kv, foreign) },
			func(kv store.KeyValue) { b.Delete(kv.Key) },
		} {
			term := must(e.Campaign(ctx, "leader")) // which shows that the last one's place was freed
			kv := onlyKey(t, b)
			rewrite(kv, kv.Lease)
			must(data.Put(ctx, "k", "", term.Guard()))
			require.NoError(t, term.Err())

			unheard := b.Store.Hold(storetest.BeforeBatch, nil)
			take(kv)
			refused := b.Store.Hold(storetest.AfterCommit, nil)
			write := testbed.Go(func() (*cache.Entry[string], error) { return data.Put(ctx, "k", "", term.Guard()) })
			<-refused.Reached()
			refused.Release()
			unheard.Release()
			require.ErrorIs(t, errOf(write()), election.ErrDeposed)
			<-term.Context().Done()
			require.ErrorIs(t, term.Err(), cache.ErrSessionLost)
		}
		require.NoError(t, must(e.Campaign(ctx, "resigns")).Resign())
		require.Empty(t, b.Dump("e/"))
		require.NoError(t, c.Close())
		require.Equal(t, 3, strings.Count(log.String(), "\n"), log.String())
		require.Equal(t, 2, strings.Count(log.String(), "written without its session"))
		require.Equal(t, 1, strings.Count(log.String(), "was deleted"))
	})
}

// No gate fits between the end of a context and a goroutine that waits for it, so
// this takes many rounds: a term that logged afterwards lost a few lines in 100.
func TestADeposedTermIsLoggedThoughItsCacheClosesAtOnce(t *testing.T) {
	for range 300 {
		b := testbed.Memory(t)
		var log bytes.Buffer
		c := must(cache.Open(t.Context(), b.Store, "", cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
		term := must(election.Lock(t.Context(), c, "e/"))
		b.Delete(onlyKey(t, b).Key)
		<-term.Context().Done()
		require.NoError(t, c.Close())
		require.Equal(t, 1, strings.Count(log.String(), "term is deposed"))
	}
}

func TestResignFreesAKeyThatHasJustLostItsSession(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, e := join(t, b.Store)
		term := must(e.Campaign(t.Context(), "leader"))
		revoking := b.Store.Hold(storetest.BeforeLease, func(call storetest.Call) bool { return call.Lease.Op == store.Revoke })
		resigned := testbed.Go(func() (struct{}, error) { return struct{}{}, term.Resign() })
		<-revoking.Reached()
		b.Put(onlyKey(t, b).Key, "by hand")
		revoking.Release()
		must(resigned())
		require.Empty(t, b.Dump(""))
	})
}

// leadAndLog wins an election in a new cache. It also returns a function that closes the
// cache and returns the records of deposed terms.
func leadAndLog(t *testing.T, b *testbed.Bed) (*cache.Cache, *election.Election, *election.Term, func() []string) {
	var log bytes.Buffer
	c := must(cache.Open(t.Context(), b.Store, "", cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	e := must(election.Open(t.Context(), c, "e/"))
	return c, e, must(e.Campaign(t.Context(), "leader")), func() []string {
		require.NoError(t, c.Close())
		return regexp.MustCompile("term is deposed.*").FindAllString(log.String(), -1)
	}
}

// Many rounds, as in TestADeposedTermIsLoggedThoughItsCacheClosesAtOnce.
func TestATermThatLostItsSessionIsLoggedThoughItsCacheClosesAtOnce(t *testing.T) {
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			b := testbed.Memory(t)
			_, _, term, closeCache := leadAndLog(t, b)
			b.Store.Hold(storetest.BeforeLease, nil).Fail(store.ErrLeaseNotFound)
			<-term.Context().Done()
			records := closeCache()
			require.Len(t, records, 1)
			require.Contains(t, records[0], store.ErrLeaseNotFound.Error())
		})
	}
}

// The leader may see that its key is gone before the election's subscriber does.
func TestADeposedTermIsLoggedThoughItsLeaderLeavesAtOnce(t *testing.T) {
	for round := range 200 {
		b := testbed.Memory(t)
		c, e, term, closeCache := leadAndLog(t, b)
		require.NoError(t, c.WaitFor(t.Context(), b.Delete(onlyKey(t, b).Key)))
		require.NoError(t, []func() error{term.Resign, e.Close}[round%2]())
		records := closeCache()
		require.Len(t, records, 1)
		require.Contains(t, records[0], "was deleted")
	}
}

func TestATermHasEndedOnceItsSessionHas(t *testing.T) {
	b := testbed.Memory(t)
	c, _ := join(t, b.Store)
	for round := range 60 {
		session := must(c.NewSession(t.Context(), time.Minute))
		ctx := must(election.Lock(t.Context(), c, "e/", election.WithSession(session))).Context()
		closed := testbed.Go(func() (struct{}, error) { return struct{}{}, session.Close() })
		<-session.Context().Done()
		_ = session.Err() // which waits until the session has ended its context's children
		switch round % 3 {
		case 0:
			require.Error(t, ctx.Err())
		case 1:
			require.ErrorIs(t, context.Cause(ctx), cache.ErrClosed)
		default:
			select {
			case <-ctx.Done():
			default:
				t.Fatal("the term has outlived its session")
			}
		}
		must(closed())
	}
}

func TestWorkUnderATermEndsBeforeClosingFreesItsKey(t *testing.T) {
	for round := range 200 {
		b := testbed.Memory(t)
		c := must(cache.Open(t.Context(), b.Store, ""))
		session := must(c.NewSession(t.Context(), time.Minute))
		work, cancel := context.WithCancel(must(election.Lock(t.Context(), c, "e/", election.WithSession(session))).Context())
		b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeLease && call.Lease.Op == store.Revoke && work.Err() == nil {
				t.Errorf("round %d: the key is being freed while the work goes on", round)
			}
			return nil
		})
		if round%2 == 0 {
			require.NoError(t, session.Close())
		}
		require.NoError(t, c.Close())
		require.Error(t, work.Err())
		cancel()
	}
}
