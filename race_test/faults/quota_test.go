package faults_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

// Every write has a value of its own, so the history shows whether it was applied.
func TestX1_TheQuotaFillsUnder32Writers(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	m := serve(t, member.Config{Tune: func(cfg *embed.Config) {
		cfg.QuotaBackendBytes = 1 << 20
		cfg.BackendBatchLimit = 1 // the size grows with each write, while others are under way
	}})
	truth := outsider{t, dial(t, m.Endpoint())}
	start := truth.put("first", "")
	r := open(t, dial(t, m.Endpoint()), never)

	padding := strings.Repeat(".", 4<<10)
	outcomes := make([]map[string]error, 32)
	var writers sync.WaitGroup
	for w := range outcomes {
		outcomes[w] = map[string]error{}
		writers.Go(func() {
			for i, full := 0, 0; full < 4 && ctx.Err() == nil; i++ {
				id := fmt.Sprintf("%d-%d", w, i)
				err := writeSomehow(ctx, r, w+i, strconv.Itoa(w), id+padding)
				if outcomes[w][id] = err; errors.Is(err, rpctypes.ErrNoSpace) {
					full++
				}
			}
		})
	}
	writers.Wait()
	require.NoError(t, ctx.Err(), "a writer was never told that the quota is full")

	history, applied := truth.history(start), map[string]int{}
	for _, c := range history {
		applied[strings.TrimSuffix(c.to.value, padding)]++
	}
	failedYetApplied := 0
	for _, writes := range outcomes {
		for id, err := range writes {
			switch {
			case err == nil:
				assert.Equal(t, 1, applied[id], "write %s succeeded", id)
			case errors.Is(err, cache.ErrUnknownOutcome):
				assert.LessOrEqual(t, applied[id], 1, "write %s was sent again", id)
				failedYetApplied += applied[id]
			default:
				assert.Zero(t, applied[id], "write %s failed with %v", id, err)
			}
		}
	}
	t.Logf("%d of %d applied writes had an unknown outcome", failedYetApplied, len(history))

	require.NoError(t, r.Sync(ctx), "a full store still serves reads")
	r.converge(truth)
	r.requireUnbroken()
}

// writeSomehow writes value once, in the nth of several ways.
func writeSomehow(ctx context.Context, r *reader, n int, key, value string) error {
	switch n % 4 {
	case 0:
		return errOf(r.lazy.Put(ctx, key, value))
	case 1:
		return errOf(r.mirror.Upsert(ctx, key, func(string, bool) (string, error) { return value, nil }))
	case 2:
		return errOf(r.lazy.Create(ctx, key+"/"+strconv.Itoa(n), value))
	}
	return errOf(r.Txn(ctx, func(tx *cache.Tx) error { return r.mirror.In(tx).Put(key, value) }))
}
