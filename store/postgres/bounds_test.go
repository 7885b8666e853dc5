package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/postgres"
)

// fill puts keys "0000" and up, 128 to a commit, and returns the last revision.
func fill(t testing.TB, st store.Store, n int, value string) (rev store.Revision) {
	var puts []store.Put
	for i := range n {
		puts = append(puts, store.Put{Key: fmt.Sprintf("%04d", i), Value: []byte(value)})
	}
	for chunk := range slices.Chunk(puts, min(128, (1<<20)/(len(value)+1))) {
		rev = commit(t, st, store.Txn{Puts: chunk})
	}
	return rev
}

func TestPagesAreBoundedInBytes(t *testing.T) {
	srv, schema := shared(t)
	st, old := open(t, srv.URL(), schema), strings.Repeat("o", 100<<10)
	past := fill(t, st, 40, old)
	commit(t, st, store.Txn{Deletes: []store.Range{{Key: "001", Prefix: true}}, Puts: []store.Put{{Key: "0020"}, {Key: "0020+"}}})
	var points []store.Range
	for i := range 40 {
		points = append(points, store.Range{Key: fmt.Sprintf("%04d", i)}, store.Range{Key: "absent"})
	}
	for _, ranges := range [][]store.Range{everything, points} {
		read := 0
		for page, err := range st.Read(t.Context(), store.ReadRequest{Ranges: ranges, Revision: past}) {
			require.NoError(t, err)
			require.LessOrEqual(t, len(page.KVs), 11)
			for _, kv := range page.KVs {
				require.Equal(t, fmt.Sprintf("%04d", read), kv.Key)
				require.Len(t, kv.Value, len(old))
				read++
			}
		}
		require.Equal(t, 40, read)
	}
}

func TestABacklogIsReadInPagesAndYieldedInWholeRevisions(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	w, _ := watch(t, st)
	var revs []store.Revision
	for range 5 { // each is more than a page
		revs = append(revs, commit(t, st, store.Txn{Puts: []store.Put{
			{Key: "a", Value: make([]byte, 600<<10)}, {Key: "b", Value: make([]byte, 600<<10)}, {Key: "c"},
		}}))
	}
	for _, rev := range revs {
		require.Less(t, postgres.Buffered(w), 3<<20)
		b, err := w.Next()
		require.NoError(t, err)
		require.Equal(t, rev, b.Revision)
		require.Len(t, b.Events, 3)
	}
}

// Commits on a few keys are sent at once, so that they share transactions. One after another,
// in the order of their revisions, they must do the same on the memory store.
func TestCommitsThatShareATransactionActAsIfAlone(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	type done struct {
		txn store.Txn
		res store.Result
	}
	var mu sync.Mutex
	var applied []done
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 30 {
				keys := rand.Perm(24)
				key := func(i int) string { return strconv.Itoa(keys[i]) }
				txn := store.Txn{
					Guards:   []store.Guard{{Key: key(0), Condition: store.Absent + store.Condition(rand.N(2))}},
					Deletes:  []store.Range{{Key: key(1), Prefix: rand.N(20) == 0}},
					Puts:     []store.Put{{Key: "p" + key(2), Lease: store.LeaseID(rand.N(10) / 9)}},
					Describe: []string{key(3)},
				}
				if !txn.Deletes[0].Contains(key(2)) {
					txn.Puts[0].Key = key(2)
				}
				res, err := st.Commit(t.Context(), txn)
				if err != nil {
					assert.Regexp(t, "conflict|lease not found", err)
					continue
				}
				mu.Lock()
				applied = append(applied, done{txn, res})
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	transactions, _ := strconv.Atoi(value(t, srv, "SELECT count(*) - 1 FROM "+schema+".commits"))
	require.Less(t, transactions, len(applied))

	slices.SortFunc(applied, func(a, b done) int { return int(a.res.Revision - b.res.Revision) })
	model, ours := memory.New(), map[store.Revision]store.Revision{}
	for _, d := range applied {
		want, err := model.Commit(t.Context(), d.txn)
		require.NoError(t, err)
		ours[want.Revision] = d.res.Revision
		require.Equal(t, want.Deleted, d.res.Deleted)
		kv := want.Described[0]
		require.Equal(t, []store.KeyValue{{Key: kv.Key, Created: ours[kv.Created], Modified: ours[kv.Modified]}}, d.res.Described)
	}
	require.Equal(t, contents(t, model), contents(t, st))
}

// The server vacuums by itself too, but only once a minute.
func TestTablesStopGrowingUnderChurn(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t) // any open transaction in the database would hold vacuum back
	st := open(t, srv.URL(), "m", postgres.WithHistory(time.Millisecond))
	var sizes []int
	for round := range 12 {
		lease, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Millisecond})
		require.NoError(t, err)
		fill(t, st, 2000, strings.Repeat("v", 200))
		last := commit(t, st, store.Txn{Deletes: []store.Range{{Key: "0", Prefix: true}}})
		require.NoError(t, srv.Await(fmt.Sprintf("(SELECT swept FROM m.compaction) = %d AND NOT EXISTS (SELECT FROM m.leases)", last)), lease)
		require.Equal(t, "(0,1)", value(t, srv, "(SELECT count(*) FROM m.changes), (SELECT count(*) FROM m.commits)"), "round %d", round)
		require.NoError(t, srv.Exec("VACUUM (TRUNCATE false) m.keys, m.changes, m.commits, m.compaction, m.clock, m.leases"))
		size, _ := strconv.Atoi(value(t, srv, "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'm'::regnamespace AND relkind = 'r'"))
		sizes = append(sizes, size)
	}
	require.Less(t, sizes[11], sizes[5]*5/4, "bytes after each round: %v", sizes)
}

func TestRecentHistoryIsKept(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	r1, r2, r3 := put(t, st, "k", "1"), put(t, st, "k", "2"), put(t, st, "k", "3")
	require.NoError(t, srv.Exec(fmt.Sprintf("UPDATE %s.commits SET made = made - interval '6 minutes' WHERE revision < %d", schema, r3)))
	require.NoError(t, srv.Await(fmt.Sprintf("(SELECT revision FROM %s.compaction) > %d", schema, r1)))
	got, err := readAt(st, r2)
	require.NoError(t, err, "that was the state until a moment ago")
	require.Equal(t, map[string]string{"k": "2"}, got)
}

func TestAnotherClientEndsTheLeasesOfOneThatIsGone(t *testing.T) {
	srv, schema := shared(t)
	owner, other := open(t, srv.URL(), schema), open(t, srv.URL(), schema)
	const leases = 100 // more than end in one step
	for i := range leases {
		lease, err := owner.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
		require.NoError(t, err)
		commit(t, owner, store.Txn{Puts: []store.Put{{Key: fmt.Sprint(i, "a"), Lease: lease.ID}, {Key: fmt.Sprint(i, "b"), Lease: lease.ID}}})
	}
	owner.Close()
	w, _ := watch(t, other)
	require.NoError(t, srv.Exec("UPDATE "+schema+".leases SET ttl = 1000, deadline = NULL"))
	for range leases {
		b, err := w.Next()
		require.NoError(t, err)
		require.Len(t, b.Events, 2)
	}
	require.Empty(t, contents(t, other))
}

// Each of several clients adds the time that it has seen pass, and the sum must not exceed it.
func TestTheLeaseClockIsNeverFast(t *testing.T) {
	srv, schema := shared(t)
	began := time.Now()
	for range 6 {
		_, err := open(t, srv.URL(), schema).Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
		require.NoError(t, err)
	}
	require.NoError(t, srv.Await("(SELECT elapsed_micros FROM "+schema+".clock) >= 3000000"))
	require.GreaterOrEqual(t, time.Since(began), 3*time.Second)
}

// A session keeps the plans that it made while the tables were empty.
func TestSmallRequestsStayCheapAsTheTablesGrow(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t, "autovacuum=off")
	st := open(t, srv.URL()+"&pool_max_conns=1", "m")
	w, _ := watch(t, st)
	work := func() {
		lease, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
		require.NoError(t, err)
		past := commit(t, st, store.Txn{Puts: []store.Put{{Key: "+/a", Lease: lease.ID}, {Key: "+/b"}}})
		commit(t, st, store.Txn{
			Guards:  []store.Guard{{Key: "+/a", Condition: store.Present}, {Key: "+/", Condition: store.NoneNewer, Revision: past}},
			Deletes: []store.Range{{Key: "+/b"}}, Describe: []string{"+/a"},
		})
		for _, err := range st.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Key: "+/b"}, {Key: "+/", Prefix: true}}, Revision: past}) {
			require.NoError(t, err)
		}
		_, err = st.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease.ID})
		require.NoError(t, err)
	}
	require.NoError(t, srv.Exec("VACUUM ANALYZE"))
	work()
	const keys = 5000
	fill(t, st, keys, "1")
	fill(t, st, keys, "2")
	for range 10 {
		work()
	}
	w.Close()
	require.NoError(t, srv.KillConnections()) // a session reports its counts as it ends
	require.NoError(t, srv.Await("(SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'keys') = 22"))
	rows, _ := strconv.Atoi(value(t, srv, `SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname IN ('keys', 'changes')) +
		(SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname IN ('keys', 'changes'))`))
	require.Less(t, rows, 3*keys, "rows read, of which overwriting each key takes two")
}

func TestAStepOfCompactionIsBoundedInRowsAndBytes(t *testing.T) {
	srv, _ := shared(t)
	for _, c := range []struct{ keys, size, mostInAStep int }{{12, 1 << 20, 8}, {10_500, 1, 10_000}} {
		schema := pgserver.NewName()
		st := open(t, srv.URL(), schema)
		before := fill(t, st, c.keys, strings.Repeat("v", c.size-1))
		step := func() (left int) {
			require.NoError(t, srv.Exec(fmt.Sprintf("CALL %s.compact('%[1]s', NULL, 0, NULL)", schema)))
			left, _ = strconv.Atoi(value(t, srv, "SELECT count(*) FROM "+schema+".changes"))
			return left
		}
		require.NoError(t, srv.Compact(schema, int64(before)))
		require.NoError(t, srv.Await(fmt.Sprintf("NOT EXISTS (SELECT FROM %s.changes)", schema)))
		commit(t, st, store.Txn{Deletes: everything}) // all in one revision
		st.Close()
		require.NoError(t, srv.Exec("SELECT FROM "+schema+".compaction FOR UPDATE")) // its last step has ended
		require.InDelta(t, c.keys-c.mostInAStep, step(), 1)
		require.Zero(t, step())
	}
}

func TestABacklogOfOtherKeysIsSearchedInSteps(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	contents(t, st)
	w, err := open(t, srv.URL(), schema).Watch(t.Context(), store.WatchRequest{Prefix: "mine/"})
	require.NoError(t, err)
	defer w.Close()
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			for range 50 {
				_, err := st.Commit(t.Context(), putting(fmt.Sprint(i), ""))
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	last := put(t, st, "mine/k", "")
	var marks int
	b, err := w.Next()
	for ; err == nil && len(b.Events) == 0; b, err = w.Next() {
		marks++
	}
	require.NoError(t, err)
	require.Equal(t, last, b.Revision)
	require.Equal(t, 3, marks, "the first batch, and one for each 2,000 revisions")
}

func TestACompactionWithinARevisionEndsTheWatch(t *testing.T) {
	srv, schema := shared(t)
	w, _ := watch(t, open(t, srv.URL(), schema))
	st := open(t, srv.URL(), schema)
	put(t, st, "small", "")
	large := commit(t, st, store.Txn{Puts: []store.Put{{Key: "a", Value: make([]byte, 1<<20)}, {Key: "b"}}})
	expect(t, w, "small") // whose page ends with a
	require.NoError(t, srv.Compact(schema, int64(large)))
	_, err := w.Next()
	require.ErrorIs(t, err, store.ErrCompacted)
}

func TestAWatchTakesItsOwnStoresChangesWithoutAsking(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	w, _ := watch(t, st)
	put(t, st, "a", "")
	put(t, st, "b", "")
	rev := commit(t, st, store.Txn{Deletes: []store.Range{{Key: "a"}}})
	require.NoError(t, srv.Exec("DELETE FROM "+schema+".changes")) // so asking would find nothing
	expect(t, w, "a")
	expect(t, w, "b")
	require.Equal(t, store.Event{KeyValue: store.KeyValue{Key: "a", Modified: rev}, Deleted: true}, expect(t, w, "a").Events[0])

	// A count does not say which of two keys was there.
	commit(t, st, store.Txn{Deletes: []store.Range{{Key: "a"}, {Key: "b"}}})
	expect(t, w, "b")
}
