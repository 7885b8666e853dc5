package jsoncodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

// TestMain fixes rapid's seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	testmain.Run(m)
}

type older struct {
	ID    int               `json:"id"`
	Size  int               `json:"size,omitempty"`
	List  []*older          `json:"list,omitempty"`
	Named map[string]*older `json:"named,omitempty"`
}

type newer struct {
	ID    int               `json:"id"`
	Added int               `json:"added"`
	Size  int               `json:"size,omitempty"`
	List  []*newer          `json:"list,omitempty"`
	Named map[string]*newer `json:"named,omitempty"`
}

func TestR4_OlderProgramKeepsNewerFields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := 0
		stored := drawTree(t, &ids, 3)
		prev, err := json.MarshalIndent(stored, "", rapid.SampledFrom([]string{"", "\t"}).Draw(t, "indent"))
		require.NoError(t, err)
		if rapid.Bool().Draw(t, "upper case") {
			prev = bytes.ReplaceAll(prev, []byte(`"size"`), []byte(`"SIZE"`))
		}

		codec := New[*older]()
		v, err := codec.Decode("k", prev)
		require.NoError(t, err)
		editTree(t, v, stored)
		data, err := codec.Encode("k", v, prev)
		require.NoError(t, err)

		got, err := New[*newer]().Decode("k", data)
		require.NoError(t, err)
		gotText, err := marshal(got)
		require.NoError(t, err)
		wantText, err := marshal(stored)
		require.NoError(t, err)
		require.Equal(t, string(wantText), string(gotText))
	})
}

func drawTree(t *rapid.T, ids *int, depth int) *newer {
	*ids++
	n := &newer{ID: *ids, Added: -*ids, Size: rapid.IntRange(0, 1).Draw(t, "size"), Named: map[string]*newer{}}
	for range rapid.IntRange(0, depth).Draw(t, "elements") {
		n.List = append(n.List, drawTree(t, ids, depth-1))
	}
	for _, key := range []string{"a", "A"} {
		if depth > 0 && rapid.Bool().Draw(t, "has key") {
			n.Named[key] = drawTree(t, ids, depth-1)
		}
	}
	return n
}

// editTree makes the same changes to both views.
func editTree(t *rapid.T, v *older, model *newer) {
	if rapid.Bool().Draw(t, "resize") {
		v.Size = rapid.SampledFrom([]int{0, 2}).Draw(t, "size")
		model.Size = v.Size
	}
	for i := range v.List {
		editTree(t, v.List[i], model.List[i])
	}
	if len(v.List) > 0 && rapid.Bool().Draw(t, "remove element") {
		v.List, model.List = v.List[1:], model.List[1:]
	}
	if rapid.Bool().Draw(t, "reverse") {
		slices.Reverse(v.List)
		slices.Reverse(model.List)
	}
	for _, key := range slices.Sorted(maps.Keys(v.Named)) {
		editTree(t, v.Named[key], model.Named[key])
		if rapid.Bool().Draw(t, "remove key") {
			delete(v.Named, key)
			delete(model.Named, key)
		}
	}
}

// FuzzEncode writes the value in next over prev.
func FuzzEncode(f *testing.F) {
	seeds := []string{
		"\ufeff{ \"x\" : [1e3, true, {}], \"NAME\": \"a\\\"\", \"name\": null }\r\n",
		`{"leader":{"host":"h","x":1},"Leader":{"port":1},"pair":[1,2,3],"extra":{"a":[1.0]}}`,
		`{"replicas":[{"host":"a","x":1},{"port":2}],"replicas":[null,{"rack":"r"}]}`,
		`{"byName":{"a":{"rack":"r"},"a":{},"A":{}},"byID":{"01":{}},"byAddr":{"::01":1}}`,
		`{"raw":{"b":1,"a":[],"a":2},"standby":{"x":1},"count":0}`,
		"\xff\xfe{\x00}\x00",
	}
	for _, prev := range seeds {
		for _, next := range seeds {
			f.Add([]byte(prev), []byte(next))
		}
	}
	codec := New[topic]()
	f.Fuzz(func(t *testing.T, prev, next []byte) {
		v, err := codec.Decode("k", next)
		if err != nil {
			require.Zero(t, v)
			return
		}
		original := bytes.Clone(prev)
		merged, err := codec.Encode("k", v, prev)
		require.Equal(t, original, prev)
		if errors.Is(err, errMisplaced) {
			return
		}
		require.NoError(t, err)

		got, err := codec.Decode("k", merged)
		require.NoError(t, err)
		fresh, err := codec.Encode("k", v, nil)
		require.NoError(t, err)
		want, err := codec.read(fresh)
		require.NoError(t, err)
		gotText, err := marshal(got)
		require.NoError(t, err)
		require.True(t, want.same(reading[topic]{got, gotText}), "want %s\ngot  %s", want.text, gotText)

		again, err := codec.Encode("k", v, merged)
		require.NoError(t, err)
		require.Equal(t, merged, again)
	})
}
