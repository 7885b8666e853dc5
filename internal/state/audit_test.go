package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

// Each case damages one structure of a mirror, as no input can any more.
func TestW10_AuditComparesEveryStructureThatAReadUses(t *testing.T) {
	kv := func(key string) store.KeyValue {
		return store.KeyValue{Key: key, Value: []byte("v"), Created: 1, Modified: 1}
	}
	for name, damage := range map[string]func(m *Mirror[string], k *Entry[string]){
		"Get misses it":          func(m *Mirror[string], _ *Entry[string]) { m.index.Delete("k") },
		"Get has another entry":  func(m *Mirror[string], k *Entry[string]) { m.index.Put(&k.clone().Node) },
		"a scan misses it":       func(m *Mirror[string], k *Entry[string]) { m.view().tree.Delete(k) },
		"an index misses it":     func(m *Mirror[string], k *Entry[string]) { m.view().postings[0].remove("v", k) },
		"an index has an extra":  func(m *Mirror[string], k *Entry[string]) { m.view().postings[0].add("w", k) },
		"an index has old entry": func(m *Mirror[string], k *Entry[string]) { m.view().postings[0].add("v", k.clone()) },
	} {
		s := New(Config{MaxBytes: 1 << 20})
		require.NoError(t, s.Reload(nil, Target{Point: Point{Revision: 1}}, nil))
		o, err := NewMirror(s, Schema[string]{Decode: func(_ string, data []byte) (string, error) { return string(data), nil }}, 0)
		require.NoError(t, err)
		read := func(_ store.ReadRequest, take func(store.Page) error) error {
			return take(store.Page{Revision: 1, KVs: []store.KeyValue{kv("a"), kv("k"), kv("z")}})
		}
		require.NoError(t, o.Load(read, nil))
		m, err := o.Finish()
		require.NoError(t, err)
		_, err = m.AddIndex(func(e *Entry[string]) []string { return []string{e.Value} })
		require.NoError(t, err)
		differing := func() (keys []string) {
			found, err := s.Audit(read, Everything)
			require.NoError(t, err)
			for _, d := range found.Differences {
				keys = append(keys, d.Key)
			}
			return keys
		}
		require.Empty(t, differing())
		damage(m, m.Lookup("k"))
		require.Equal(t, []string{"k"}, differing(), name)
	}
}
