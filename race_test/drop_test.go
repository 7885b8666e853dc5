package race_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

type catalog struct {
	c                  *cache.Cache
	tables, partitions *cache.Mirror[string]
}

func openCatalog(t *testing.T, b *testbed.Bed) catalog {
	c := open(t, b.Store)
	return catalog{c, newMirror(t, c, "tables/", cache.String()), newMirror(t, c, "partitions/", cache.String())}
}

func (cat catalog) drop(ctx context.Context, name string, opts ...cache.WriteOption) error {
	return errOf(cat.c.Txn(ctx, func(tx *cache.Tx) error {
		return errors.Join(cat.tables.In(tx).Delete(name), tx.DeletePrefix("partitions/"+name+"/"))
	}, opts...))
}

func TestF2_ADroppedTablesPartitionsStayDropped(t *testing.T) {
	t.Parallel()
	for _, naive := range []bool{true, false} {
		t.Run(fmt.Sprint("naive=", naive), func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx, cat := deadline(t), openCatalog(t, b)
				old := must(cat.tables.Create(ctx, "t1", "first"))
				// The naive job and clean-up look before they write, but have no guard.
				guards := []cache.WriteOption{cache.IfAlive(old)}
				if naive {
					guards = nil
				}
				require.Equal(t, old.Created(), must(cat.tables.Refresh(ctx, "t1")).Created())
				late := func(write func() error) func() error {
					gate := b.Store.Hold(storetest.BeforeCommit, nil)
					done := testbed.Go(func() (bool, error) { return true, write() })
					<-gate.Reached()
					return func() error { gate.Release(); return errOf(done()) }
				}
				job := late(func() error { return errOf(cat.partitions.Create(ctx, "t1/old", "", guards...)) })
				cleanUp := late(func() error {
					return errOf(cat.c.Txn(ctx, func(tx *cache.Tx) error { return tx.DeletePrefix("partitions/t1/") }, guards...))
				})

				require.NoError(t, cat.drop(ctx, "t1"))
				renewed := must(cat.tables.Create(ctx, "t1", "second"))
				must(cat.partitions.Create(ctx, "t1/new", "", cache.IfAlive(renewed)))
				errs := []error{cleanUp(), job()}
				if naive {
					require.Equal(t, []string{"t1/old"}, keys(cat.partitions.All()))
					return
				}
				require.ErrorIs(t, errs[0], cache.ErrConflict)
				require.ErrorIs(t, errs[1], cache.ErrConflict)
				require.Equal(t, []string{"t1/new"}, keys(cat.partitions.All()))
			})
		})
	}
}

func TestR7_DroppingT1SparesT10(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.PutAll(map[string]string{
			"/b/tables/t1": "", "/b/tables/t10": "", "/b/partitions/t1/0": "", "/b/partitions/t10/0": "", "/b/partitions/t1": "",
		})
		ctx, cat := deadline(t), openCatalog(t, b)
		require.Equal(t, []string{"t1/0"}, keys(cat.partitions.Prefix("t1/")))
		_, err := cat.c.Txn(ctx, func(tx *cache.Tx) error { _ = tx.DeletePrefix("partitions/t1"); return nil })
		require.ErrorContains(t, err, `end in "/"`)
		require.NoError(t, cat.drop(ctx, "t1"))
		require.Equal(t, []string{"t10"}, keys(cat.tables.All()))
		require.Equal(t, []string{"t1", "t10/0"}, keys(cat.partitions.All()))
	})
}

// At full size this drops 200,000 keys.
func TestW9_AHugeDropAppearsWhole(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		n := testbed.Size(5000, 200_000)
		key := func(i int) string { return fmt.Sprintf("t1/%07d", i) }
		b.Put("/b/tables/t1", "")
		before := b.Fill(n, func(i int) (string, string) { return "/b/partitions/" + key(i), "v" })
		ctx, cat := deadline(t), openCatalog(t, b)
		sub := subscribe(t, cat.partitions.Watch)
		require.Len(t, sub.events(), n+1)
		loads := testbed.CountLoads(b.Store)

		dropped := testbed.Go(func() (bool, error) { return true, cat.drop(ctx, "t1") })
		for gone := false; !gone && ctx.Err() == nil; {
			gone = errOf(cat.partitions.Peek(key(0))) != nil
			left, lastErr, tableErr := must(cat.partitions.Len()), errOf(cat.partitions.Peek(key(n-1))), errOf(cat.tables.Peek("t1"))
			if left != 0 && left != n || gone && (left != 0 || lastErr == nil || tableErr == nil) {
				t.Fatalf("saw part of the drop: %d keys left; %v; %v", left, lastErr, tableErr)
			}
		}
		must(dropped())
		require.Len(t, sub.events(), n)
		require.Equal(t, before+1, b.Revision())
		require.Zero(t, loads(), "a drop reads nothing")
	})
}

func TestW9_LargeValuesAreLoadedAndWatched(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		n := testbed.Size(8, 64) // past gRPC's default of 4 MiB a message either way
		fill := func(char string) {
			b.Fill(n, func(i int) (string, string) { return fmt.Sprint("/b/", i), strings.Repeat(char, 1<<20) })
		}
		fill("a")
		c := open(t, b.Store)
		m := newMirror(t, c, "", cache.String())
		require.EqualValues(t, n, c.Stats().Collections[0].Bytes>>20)
		b.Cut()
		fill("b")
		b.Heal()
		require.NoError(t, c.WaitFor(deadline(t), b.Revision()))
		for i := range n {
			require.True(t, strings.Repeat("b", 1<<20) == must(m.Peek(fmt.Sprint(i))).Value())
		}
		require.Zero(t, c.Stats().Reloads)
	})
}
