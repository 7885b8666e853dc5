package cache_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// selfUpgrading reads the field "old" as "new".
type selfUpgrading struct {
	New int `json:"new"`
}

func (u *selfUpgrading) UnmarshalJSON(data []byte) error {
	var both struct{ Old, New int }
	err := json.Unmarshal(data, &both)
	u.New = max(both.Old, both.New)
	return err
}

func TestReplaceStoresExactlyTheNewValue(t *testing.T) {
	t.Parallel()
	const before, after = `{"old":7,"unknown":true}`, `{"new":7}`
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, text := stringMap(t, b)
		m, s := must(cache.NewMirror(ctx, c, "", cache.JSON[selfUpgrading]())), must(c.NewSession(ctx, time.Minute))
		same := func(v selfUpgrading) (selfUpgrading, error) { return v, nil }
		upsert := func(v selfUpgrading, _ bool) (selfUpgrading, error) { return v, nil }
		type options = []cache.WriteOption
		for name, edit := range map[string]func(key string, opts options) error{
			"update": func(key string, opts options) error { return errOf(m.Update(ctx, key, same, opts...)) },
			"upsert": func(key string, opts options) error { return errOf(m.Upsert(ctx, key, upsert, opts...)) },
			"guarded put": func(key string, opts options) error {
				e := must(m.Get(ctx, key))
				return errOf(m.Put(ctx, key, e.Value(), append(opts, cache.IfUnchanged(e))...))
			},
			"transaction": func(key string, opts options) error {
				return errOf(c.Txn(ctx, func(tx *cache.Tx) error { return m.In(tx).Put(key, must(m.In(tx).Get(key)).Value()) }, opts...))
			},
			"one call": func(key string, opts options) error {
				must(text.Put(ctx, "beside", before))
				defer func() { require.Equal(t, before, must(text.Get(ctx, "beside")).Value()) }()
				return errOf(c.Txn(ctx, func(tx *cache.Tx) error {
					require.NoError(t, m.In(tx).Update(key, same, opts...))
					return m.In(tx).Update("beside", same)
				}))
			},
			"bulk": func(key string, opts options) error {
				var forAll []cache.BulkOption
				for _, opt := range opts {
					forAll = append(forAll, opt)
				}
				return cache.Bulk(ctx, c, []string{key}, func(tx *cache.Tx, key string) error { return m.In(tx).Upsert(key, upsert) }, forAll...)
			},
		} {
			must(text.Put(ctx, name, before, cache.WithSession(s)))
			require.NoError(t, edit(name, nil))
			require.Equal(t, before, must(text.Get(ctx, name)).Value(), name)
			require.NoError(t, edit(name, options{cache.Replace()}))
			require.Equal(t, after, must(text.Get(ctx, name)).Value(), name)
			require.Equal(t, s.ID(), must(text.Get(ctx, name)).Session(), name)
		}
		e := must(m.Get(ctx, "update"))
		require.Equal(t, e.Modified(), must(m.Update(ctx, "update", same, cache.Replace())).Modified(), "the same bytes are not written")
	})
}
