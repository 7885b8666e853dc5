package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

// bank is the directory of the accounts that caches contend for.
const bank = "/bank"

// openBank creates those accounts, with the independent client.
func openBank(w *foreignWriter) error {
	ops := []any{&zk.CreateRequest{Path: w.root + bank, Data: []byte{}, Acl: anyone}}
	for i := range accounts {
		ops = append(ops, &zk.CreateRequest{Path: fmt.Sprint(w.root, bank, "/balance", i), Data: []byte("100"), Acl: anyone})
	}
	return w.commit(ops...)
}

// A transfer is one transaction of a teller, and what the cache said of it.
type transfer struct {
	changes map[string]int // by key
	rev     cache.Revision
	err     error
}

// A teller makes transfers through a cache. Each also creates a receipt, from which the
// independent client learns whether it was applied, and when.
type teller struct {
	cache          *cache.Cache
	tree, receipts *cache.Map[string]
	name           string
	rand           *rand.Rand
	transfers      []transfer
}

func newTeller(c *cache.Cache, n int) *teller {
	name := fmt.Sprint("receipts", n, "/")
	return &teller{
		cache: c, name: name, rand: rand.New(rand.NewPCG(uint64(n), 1)),
		tree: must(cache.NewMap(c, "tree/", cache.String())), receipts: must(cache.NewMap(c, name, cache.String())),
	}
}

func (t *teller) step(ctx context.Context) error {
	order, amount := t.rand.Perm(accounts), 1+t.rand.IntN(9)
	key := func(i int) string { return fmt.Sprint(bank[1:], "/balance", order[i]) }
	changes := map[string]int{key(0): -amount, key(1): amount}
	rev, err := t.cache.Txn(ctx, func(tx *cache.Tx) error {
		for key, change := range changes {
			if err := t.tree.In(tx).Update(key, func(balance string) (string, error) { return add(balance, change), nil }); err != nil {
				return err
			}
		}
		return t.receipts.In(tx).Put(strconv.Itoa(len(t.transfers)), "") // so a second commit would show
	})
	t.transfers = append(t.transfers, transfer{changes, rev, err})
	if errors.Is(err, cache.ErrUnknownOutcome) || errors.Is(err, cache.ErrUnavailable) || errors.Is(err, cache.ErrStale) {
		return nil
	}
	return err
}

func add(balance string, change int) string {
	return strconv.Itoa(must(strconv.Atoi(balance)) + change)
}

// applied checks each outcome against its receipt, and returns the transfers that have one.
// They are replayed as changes, not as values, so a lost update makes the snapshots differ.
func (t *teller) applied(b *bed) (log []commit) {
	conn := b.foreign()
	must(conn.Sync(b.root))
	for i, tr := range t.transfers {
		found, stat, err := conn.Exists(fmt.Sprint(b.root, "/", t.name, i))
		require.NoError(b.t, err)
		if !errors.Is(tr.err, cache.ErrUnknownOutcome) {
			require.Equal(b.t, tr.err == nil, found, "whether %s%d exists, after the error %v", t.name, i, tr.err)
		}
		if tr.err == nil {
			require.EqualValues(b.t, stat.Czxid, tr.rev, "the revision of %s%d", t.name, i)
		}
		if found {
			require.Zero(b.t, stat.Version, "%s%d was written more than once", t.name, i)
			log = append(log, commit{zxid: stat.Czxid, changes: tr.changes})
		}
	}
	return log
}
