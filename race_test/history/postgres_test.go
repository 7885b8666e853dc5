package history_test

import (
	"context"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

const schema = "metacache"

// A postgresBackend is one primary at a time, behind one address. The first node reaches that
// address through PgBouncer.
type postgresBackend struct {
	t       *testing.T
	primary *pgserver.Server
	address *proxy.Proxy
	bouncer *pgserver.Bouncer
	outside store.Store
}

func startPostgresRun(t *testing.T, seed uint64, calm time.Duration) (*run, *postgresBackend) {
	b := &postgresBackend{t: t, primary: pgserver.New(t)}
	b.address = newLink(t, b.primary.Addr)
	b.bouncer = pgserver.NewBouncer(t, b.address.Addr())
	b.outside = b.open(b.address.Addr())
	r := newRun(t, seed, calm)
	r.backend = b
	b.persist(store.Txn{Puts: []store.Put{{Key: prefix + anchor, Value: []byte("anchor")}, {Key: claimsPrefix + anchor, Value: []byte("anchor")}}})
	b.record(&r.checker.truth)
	r.checker.base = r.checker.truth.head
	r.startNodes()
	return r, b
}

func (b *postgresBackend) open(addr string) *postgres.Store {
	st := postgres.New(pgserver.Pool(b.t, pgserver.URL(addr)), postgres.WithTimeout(patience), postgres.WithHistory(time.Hour))
	b.t.Cleanup(func() { st.Close() })
	return st
}

func (b *postgresBackend) target(n *node) string {
	if n.id == 0 {
		return b.bouncer.Addr
	}
	return b.address.Addr()
}

// connect gives the node one link, under each of the names that a link to etcd has.
func (b *postgresBackend) connect(n *node) store.Store {
	link := newLink(b.t, b.target(n))
	for i := range n.links {
		n.links[i] = link
	}
	return b.open(link.Addr())
}

// persist commits txn, perhaps more than once.
func (b *postgresBackend) persist(txn store.Txn) (rev revision) {
	b.retry(func(ctx context.Context) error {
		res, err := b.outside.Commit(ctx, txn)
		rev = res.Revision
		return err
	})
	return rev
}

func (b *postgresBackend) retry(chore func(context.Context) error) {
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	for err := chore(ctx); err != nil; err = chore(ctx) {
		require.NoError(b.t, ctx.Err(), err)
	}
}

// commit applies parts in one commit. One with no value is a deletion.
func (b *postgresBackend) commit(ctx context.Context, w *worker, kind string, parts ...part) error {
	var txn store.Txn
	for _, p := range parts {
		key := prefix + p.key
		if p.key == receipt {
			key = receipt
		}
		if p.value == "" {
			txn.Deletes = append(txn.Deletes, store.Range{Key: key})
		} else {
			txn.Puts = append(txn.Puts, store.Put{Key: key, Value: []byte(p.value)})
		}
	}
	return w.attempt(kind, parts, func() (revision, error) {
		res, err := b.outside.Commit(ctx, txn)
		return res.Revision, err
	})
}

func (b *postgresBackend) writePair(ctx context.Context, w *worker) error {
	x, y := w.pair()
	value := w.value()
	return b.commit(ctx, w, "outside", part{key: x, value: value}, part{key: y, value: value})
}

func (b *postgresBackend) write(ctx context.Context, w *worker) {
	switch x, y := w.pair(); w.rand.IntN(3) {
	case 0:
		res, _ := b.outside.Commit(ctx, store.Txn{Puts: []store.Put{{Key: "elsewhere"}}}) // any outcome will do
		w.run.known.raise(res.Revision)
	case 1:
		_ = b.writePair(ctx, w) // the outcome is in the record
	default:
		_ = b.commit(ctx, w, "outside put and delete", part{key: x, value: w.value()}, part{key: y}) // likewise
	}
}

func (b *postgresBackend) touch(w *worker) {
	b.retry(func(ctx context.Context) error { return b.writePair(ctx, w) })
}

func (b *postgresBackend) change(w *worker, key string, deletes bool) {
	b.retry(func(ctx context.Context) error {
		p := part{key: key}
		if !deletes {
			p.value = w.value()
		}
		return b.commit(ctx, w, "change in a range", part{key: receipt, value: w.value()}, p)
	})
}

func (*postgresBackend) rehearse(_, _ *worker, _ [3]string) {}

// tables reads the changes after a revision, the current keys and the store's revision. It uses
// one snapshot, and none of the store's routines.
func (b *postgresBackend) tables(after revision, note func(key string, ch change)) (current map[string]version, head revision) {
	ctx := b.t.Context()
	conn, err := pgx.Connect(ctx, b.primary.URL()+"&search_path="+schema)
	require.NoError(b.t, err)
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, `SELECT 'change', key, value, created, revision, lease FROM changes WHERE revision > $1
		UNION ALL SELECT 'key', * FROM keys UNION ALL SELECT 'head', '', '', 0, max(revision), 0 FROM commits ORDER BY 5`, after)
	current = map[string]version{}
	var kind string
	var whole, value []byte
	var v version
	var lease int64
	_, err = pgx.ForEachRow(rows, []any{&kind, &whole, &value, &v.created, &v.modified, &lease}, func() error {
		v.value, v.session = string(value), cache.SessionID(lease)
		switch key, checked := strings.CutPrefix(string(whole), prefix); {
		case kind == "head":
			head = v.modified
		case !checked && key != receipt && !strings.HasPrefix(key, claimsPrefix):
		case kind == "key":
			current[key] = v
		case v.created == 0:
			note(key, change{rev: v.modified})
		default:
			note(key, change{v.modified, v})
		}
		return nil
	})
	require.NoError(b.t, err)
	return current, head
}

// record also requires that the changes add up to the keys.
func (b *postgresBackend) record(h *truth) {
	current, head := b.tables(h.head, h.add)
	h.head = head
	sum := map[string]version{}
	for key := range h.changes {
		sum[key] = h.at(key, head).version
	}
	maps.DeleteFunc(sum, func(_ string, v version) bool { return v == version{} })
	require.Equal(b.t, current, sum)
}

func (b *postgresBackend) compact(h *truth) {
	b.record(h)
	require.NoError(b.t, b.primary.Compact(schema, int64(h.head)))
}
