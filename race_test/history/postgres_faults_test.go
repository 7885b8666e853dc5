package history_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

func TestHistoriesOnPostgres(t *testing.T) {
	seed := chooseSeed(t, testbed.Full())
	r, b := startPostgresRun(t, seed, time.Duration(testbed.Size(int(quickCalm), int(longCalm))))
	choose, all, backups := rand.New(rand.NewPCG(seed, seed)), b.faults(), b.backups()
	if testbed.Full() {
		all = append(all, faultsOfAnyStore()...)
	}
	for r.checker.round < testbed.Size(1, 200) || r.figures.checked < testbed.Size(0, longOperations) || r.figures.writes() < testbed.Size(0, longWrites) {
		for i, next := range choose.Perm(len(all)) {
			hold := 100 * time.Millisecond
			if all[next].outlasts {
				hold = outlast
			}
			if i == 0 || i > len(backups) { // the first round has the rehearsal
				r.round(all[next], hold)
				continue
			}
			restore := backups[i-1].take()
			r.round(all[next], hold)
			r.round(b.loseHistory(r, backups[i-1].name, restore), hold)
		}
		t.Logf("%v: %d faults, %d operations, %d writes", r.now().Round(time.Second), r.checker.round, r.figures.checked, r.figures.writes())
	}
	r.logFigures("Histories on PostgreSQL", "… `Sync` on the slowest cache after a fault heals")
	r.requireAnswers("Map.Get", "Mirror.Get", "Mirror.Peek", "snapshot", "Refresh", "Index.Find", "Scan")
}

// faultsOfAnyStore returns the faults of the links and of the caches.
func faultsOfAnyStore() []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return strings.HasPrefix(f.name, "member") || strings.HasPrefix(f.name, "leader") || strings.HasPrefix(f.name, "store")
	})
}

// faults returns the server's faults that lose no commit.
func (b *postgresBackend) faults() []fault {
	restarting := func(stop func(*pgserver.Server)) func(*run, *worker) func() {
		return func(*run, *worker) func() {
			stop(b.primary)
			return func() { require.NoError(b.t, b.primary.Start()) }
		}
	}
	return []fault{
		{"server restarted", false, restarting((*pgserver.Server).Stop)},
		{"server crashed", false, restarting((*pgserver.Server).Crash)},
		{"connections killed", false, func(*run, *worker) func() {
			require.NoError(b.t, b.primary.KillConnections())
			return func() {}
		}},
		{"PgBouncer killed", false, func(*run, *worker) func() {
			b.bouncer.Kill()
			return func() {}
		}},
		{"server frozen", true, func(*run, *worker) func() {
			if err := b.primary.Freeze(); !errors.Is(err, errors.ErrUnsupported) {
				require.NoError(b.t, err)
			}
			return b.primary.Thaw
		}},
		{"standby promoted", false, func(*run, *worker) func() {
			standby := b.standby()
			require.NoError(b.t, b.primary.Await("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')"))
			b.primary.Stop() // which first sends the standby all that it has
			b.replace(standby)
			return func() { require.NoError(b.t, standby.Promote()) }
		}},
		{"database emptied", false, b.empty},
	}
}

func (b *postgresBackend) standby(settings ...string) *pgserver.Server {
	standby, err := b.primary.Standby(settings...)
	require.NoError(b.t, err)
	b.t.Cleanup(standby.Close)
	return standby
}

func (b *postgresBackend) replace(with *pgserver.Server) {
	b.primary.Close()
	b.primary = with
	b.address.Switch(with.Addr)
}

// empty leads the caches to a server on which another program has made new tables.
func (b *postgresBackend) empty(r *run, w *worker) func() {
	other := pgserver.New(b.t)
	newcomer := b.open(other.Addr)
	_, err := newcomer.Commit(b.t.Context(), store.Txn{Describe: []string{"any"}})
	require.NoError(b.t, err)
	newcomer.Close()
	restores := r.countRestores()
	r.swapped.Store(true)
	r.lead(func(int) string { return other.Addr })
	return func() {
		defer other.Close()
		for i, c := range r.caches() {
			if s := r.awaitVerdict(c, restores[i]); !s.Refused {
				w.violations = append(w.violations, violated("P6", "a cache of %s took another store for its own", s.Prefix))
			}
		}
		for _, n := range r.nodes {
			n.links[0].Switch(b.target(n))
		}
		written, err := other.Value("(SELECT count(*) FROM " + schema + ".changes) + (SELECT count(*) FROM " + schema + ".leases)")
		require.NoError(b.t, err)
		if written != "0" {
			w.violations = append(w.violations, violated("P7", "another store got %s changes and leases", written))
		}
		r.awaitRecovery()
	}
}

func (r *run) countRestores() (restores []uint64) {
	for _, c := range r.caches() {
		restores = append(restores, c.Stats().Restores)
	}
	return restores
}

// A backup is a way to take the store back to an earlier state.
type backup struct {
	name string
	take func() (restore func())
}

func (b *postgresBackend) backups() []backup {
	return []backup{
		{"restore from pg_dump", func() func() {
			dump, err := b.primary.Dump(schema)
			require.NoError(b.t, err)
			return func() { require.NoError(b.t, b.primary.Restore(dump)) }
		}},
		{"standby promoted behind", func() func() {
			standby := b.standby()
			require.NoError(b.t, standby.Detach())
			return func() {
				require.NoError(b.t, standby.Promote())
				b.replace(standby)
			}
		}},
		{"restore to a point in time", func() func() {
			name := pgserver.NewName()
			recovered := b.standby("recovery_target_name="+name, "recovery_target_action=promote")
			require.NoError(b.t, b.primary.Exec("SELECT pg_create_restore_point('"+name+"')"))
			require.NoError(b.t, recovered.Await("NOT pg_is_in_recovery()"))
			return func() { b.replace(recovered) }
		}},
	}
}

// loseHistory restores the store while the caches are cut off, and returns a fault whose end
// lets them through. The workers then meet the restored store with what the caches knew before.
//
// The store gives out no revision twice, so the truth goes on: to it, the restore is one more
// revision, which gives each key the version that it had in the backup.
func (b *postgresBackend) loseHistory(r *run, name string, restore func()) fault {
	var links []*proxy.Proxy
	for _, c := range r.caches() {
		require.NoError(b.t, c.Sync(b.t.Context()))
	}
	for _, n := range r.nodes {
		links = append(links, n.links[0])
	}
	restores, heal, c := r.countRestores(), disturb(links, (*proxy.Proxy).Cut), r.checker
	b.record(&c.truth)
	restore()
	first := b.persist(store.Txn{Puts: []store.Put{{Key: "elsewhere"}}})
	require.Greater(b.t, first, c.truth.head, "a revision was given out twice")
	current, head := b.tables(first, func(string, change) {})
	for key := range c.truth.changes {
		c.truth.add(key, change{head, current[key]})
	}
	c.truth.head, c.base, c.rewoundAt = head, head, head
	for _, t := range c.tenures {
		t.closed = 0 // its lease may be back, until that expires
	}
	return fault{name, false, func(r *run, w *worker) func() {
		r.swapped.Store(true)
		return func() {
			heal()
			for i, c := range r.caches() {
				if s := r.awaitVerdict(c, restores[i]); s.Refused {
					w.violations = append(w.violations, violated("P6", "a cache of %s refused a backup of its own store", s.Prefix))
				}
			}
		}
	}}
}
