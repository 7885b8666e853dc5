package cache_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/memory"
)

// A handlerFunc is a slog.Handler for records with no groups or preset attributes.
type handlerFunc func(slog.Record)

func (handlerFunc) Enabled(context.Context, slog.Level) bool { return true }
func (h handlerFunc) WithAttrs([]slog.Attr) slog.Handler     { return h }
func (h handlerFunc) WithGroup(string) slog.Handler          { return h }

func (h handlerFunc) Handle(_ context.Context, r slog.Record) error {
	h(r)
	return nil
}

type logbook chan slog.Record

func newLogbook() (logbook, cache.Option) {
	book := make(logbook, 100)
	return book, cache.WithLogger(slog.New(handlerFunc(func(r slog.Record) { book <- r.Clone() })))
}

// expect waits for the next record, which must be of a kind and have a cause.
func (book logbook) expect(t *testing.T, level slog.Level, kind cache.TransitionKind, cause error) {
	t.Helper()
	r, attrs := <-book, map[string]slog.Value{}
	for a := range r.Attrs {
		attrs[a.Key] = a.Value
	}
	require.Equal(t, string(kind), attrs["transition"].String(), attrs["cause"])
	require.Equal(t, level, r.Level)
	require.Equal(t, "/b/", attrs["prefix"].String())
	require.Positive(t, attrs["revision"].Int64())
	require.ErrorIs(t, attrs["cause"].Any().(error), cause)
}

func kinds(transitions []cache.Transition) (list []cache.TransitionKind) {
	for _, t := range transitions {
		list = append(list, t.Kind)
	}
	return list
}

func TestAnOutageIsLoggedOnceAndNothingElseIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		book, logging := newLogbook()
		c, m := stringMap(t, b, logging)
		must(m.Put(t.Context(), "k", "v"))
		time.Sleep(time.Minute) // of the bubble's clock
		require.Empty(t, book)

		b.Cut()
		time.Sleep(time.Minute)
		book.expect(t, slog.LevelWarn, cache.TransitionStale, cache.ErrUnavailable)
		require.ErrorIs(t, c.Stats().Err, cache.ErrStale)
		b.Heal()
		time.Sleep(time.Minute)
		book.expect(t, slog.LevelInfo, cache.TransitionRecovered, cache.ErrStale)
		require.NoError(t, c.Stats().Err)

		c.Close()
		require.Empty(t, book)
		require.ErrorIs(t, c.Stats().Err, cache.ErrClosed)
		require.False(t, c.Stats().Reloading)
		require.Equal(t, []cache.TransitionKind{"stale", "recovered"}, kinds(c.Stats().Transitions))
	})
}

func TestACompactionAndARestoreAreEachLoggedOnce(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		book, logging := newLogbook()
		c, m := stringMap(t, b, logging, cache.WithMaxStaleness(time.Hour))
		b.Cut()
		b.Put("/b/k", "1")
		b.Put("/b/k", "2")
		b.Compact(b.Put("/b/k", "3"))
		b.Heal()
		book.expect(t, slog.LevelWarn, cache.TransitionReloading, cache.ErrCompacted)
		book.expect(t, slog.LevelInfo, cache.TransitionRecovered, cache.ErrCompacted)

		restore := b.Backup()
		must(m.Put(t.Context(), "k", "lost"))
		restore()
		require.NoError(t, c.Sync(t.Context()))
		book.expect(t, slog.LevelError, cache.TransitionRestore, cache.ErrRestored)
		book.expect(t, slog.LevelWarn, cache.TransitionReloading, cache.ErrRestored)
		book.expect(t, slog.LevelInfo, cache.TransitionRecovered, cache.ErrRestored)
		c.Close()
		require.Empty(t, book)
	})
}

func TestALoggerMayBlockOrCallTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		var c *cache.Cache
		var opened, unblocked sync.WaitGroup
		opened.Add(1)
		unblocked.Add(1)
		logged := 0
		c = open(t, b.Store, cache.WithLogger(slog.New(handlerFunc(func(slog.Record) {
			opened.Wait()
			c.Stats()
			unblocked.Wait()
			logged++
		}))))
		opened.Done()
		for range 10 {
			b.Cut()
			time.Sleep(time.Minute)
			require.True(t, c.Stats().Stale)
			b.Heal()
			require.NoError(t, c.Sync(t.Context()))
		}
		require.Len(t, c.Stats().Transitions, 16)
		unblocked.Done()
		c.Close()
		require.Equal(t, 20, logged)
	})
}

func TestANilLoggerIsRefused(t *testing.T) {
	require.ErrorContains(t, errOf(cache.Open(t.Context(), memory.New(), "", cache.WithLogger(nil))), "the logger is nil")
}
