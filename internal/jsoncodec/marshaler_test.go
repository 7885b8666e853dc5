package jsoncodec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func refusal[T any](t *testing.T, prev string, edit func(*T)) error {
	t.Helper()
	v, err := New[T]().Decode("k", []byte(prev))
	require.NoError(t, err)
	edit(&v)
	_, err = New[T]().Encode("k", v, []byte(prev))
	require.ErrorIs(t, err, errMisplaced)
	return err
}

type weighted struct {
	Weight int    `json:"weight"`
	Host   string `json:"host"`
}

// weights reads a list or an object, also with hosts under a former name and in
// upper case, and skips nodes with no host. It writes a sorted list.
type weights map[string]int

func (w weights) MarshalJSON() ([]byte, error) {
	list := []weighted{}
	for _, host := range slices.Sorted(maps.Keys(w)) {
		list = append(list, weighted{w[host], host})
	}
	return json.Marshal(list)
}

func (w *weights) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*map[string]int)(w))
	}
	var list []struct {
		weighted
		Addr string
	}
	err := json.Unmarshal(data, &list)
	*w = weights{}
	for _, n := range list {
		if host := cmp.Or(n.Host, n.Addr); host != "" {
			(*w)[strings.ToLower(host)] = cmp.Or(n.Weight, 1)
		}
	}
	return err
}

func TestR8_UnknownMembersFollowARearrangedElement(t *testing.T) {
	const prev = `[{"host":"w","weight":5,"x":"w"},{"host":"e","weight":1,"x":"e"}]`
	for name, tc := range map[string]struct {
		prev string
		v    weights
		want string
	}{
		"edited":   {prev, weights{"w": 9, "e": 1}, `[{"host":"e","weight":1,"x":"e"},{"host":"w","weight":9,"x":"w"}]`},
		"swapped":  {prev, weights{"w": 1, "e": 5}, `[{"host":"e","weight":5,"x":"e"},{"host":"w","weight":1,"x":"w"}]`},
		"replaced": {prev, weights{"z": 5, "e": 1}, `[{"host":"e","weight":1,"x":"e"},{"weight":5,"host":"z"}]`},
		"defaults": {
			`[{"host":"w","x":"w"},{"host":"e","weight":1,"x":"e"}]`, weights{"w": 1, "e": 2},
			`[{"host":"e","weight":2,"x":"e"},{"host":"w","x":"w"}]`,
		},
		"renamed": {
			`[{"addr":"W","x":"e"},{"addr":"E","x":"w"}]`, weights{"w": 2, "e": 1},
			`[{"addr":"E","x":"w"},{"addr":"W","x":"e","weight":2}]`,
		},
		"skipped": {
			`[{"pipe":"p"},{"host":"w","x":"w"}]`, weights{"w": 2}, `[{"pipe":"p"},{"host":"w","x":"w","weight":2}]`,
		},
		"nothing unknown": {`{"w":5}`, weights{"w": 2}, `[{"weight":2,"host":"w"}]`},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, update(t, tc.prev, func(v *weights) { *v = tc.v }))
		})
	}
}

// sealed writes a number as a string that shares nothing with the stored form.
type sealed []int

func (s sealed) MarshalJSON() ([]byte, error) {
	list := []map[string]string{}
	for _, n := range slices.Sorted(slices.Values(s)) {
		list = append(list, map[string]string{"id": fmt.Sprint("#", n)})
	}
	return json.Marshal(list)
}

func (s *sealed) UnmarshalJSON(data []byte) error {
	var list []struct {
		N  int
		ID string
	}
	err := json.Unmarshal(data, &list)
	for _, e := range list {
		n, _ := strconv.Atoi(strings.TrimPrefix(e.ID, "#"))
		*s = append(*s, cmp.Or(n, e.N))
	}
	return err
}

// short reads an object or a string, and writes a string.
type short struct{ Host string }

func (s short) MarshalText() ([]byte, error) { return []byte(s.Host), nil }

func (s *short) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &s.Host)
	}
	return json.Unmarshal(data, (*struct{ Host string })(s))
}

func TestR8_AnEditIsRefusedOnlyIfUnknownDataIsAtStake(t *testing.T) {
	type value struct {
		IDs   sealed `json:"ids,omitempty"`
		Peer  *short `json:"peer,omitempty"`
		Other int    `json:"other,omitempty"`
	}
	for name, tc := range map[string]struct {
		prev, path string // @ stands for an unknown member
		edit       func(*value)
	}{
		"not recognized": {`{"ids":[{"n":2@},{"n":1}]}`, "$.ids[0]", func(v *value) { v.IDs = v.IDs[:1] }},
		"no key":         {`{"ids":[{"id":"#2"@},{"id":"#1"}]}`, "$.ids[0]", func(v *value) { v.IDs[0] = 0 }},
		"twins":          {`{"ids":[{"id":"#2"},{"id":"#1"},{"id":"#1"@}]}`, "$.ids[2]", func(v *value) { v.IDs = v.IDs[:2] }},
		"another kind":   {`{"peer":{"host":"a"@}}`, "$.peer", func(v *value) { v.Peer.Host = "b" }},
	} {
		t.Run(name, func(t *testing.T) {
			prev := strings.ReplaceAll(tc.prev, "@", `,"x":1`)
			require.ErrorContains(t, refusal(t, prev, tc.edit), tc.path+".x: ")
			require.Equal(t, prev[:len(prev)-1]+`,"other":1}`, update(t, prev, func(v *value) { v.Other = 1 }))
			require.Equal(t, `{}`, update(t, prev, func(v *value) { *v = value{} }))
			update(t, strings.ReplaceAll(tc.prev, "@", ""), tc.edit)
		})
	}
}

func TestR8_ALargeMapInAnotherFormIsNotRefused(t *testing.T) {
	stored := map[string]int{}
	for i := range 5000 {
		stored[fmt.Sprint("host-", i)] = 1 + i
	}
	prev, err := json.Marshal(stored)
	require.NoError(t, err)
	require.Contains(t, update(t, string(prev), func(v *weights) { (*v)["host-1"] = 9 }), `{"weight":9,"host":"host-1"}`)
}

func TestR8_AnObjectUnderAFormerNameIsNotLeftBehind(t *testing.T) {
	// Nothing in the stored object shows that it is the one written as "config".
	err := refusal(t, `{"cfg":{"x":1}}`, func(v *moved[oldLeaf]) { v.leaf.Size = 1 })
	require.ErrorContains(t, err, "$.cfg.x: ")

	got := update(t, `{"v":{"x":1}}`, func(v *hidden[oldLeaf]) { v.pointer = new(oldLeaf) })
	require.Equal(t, `{"v":{"x":1},"p":{"rank":"0"}}`, got, "an object that is omitted has not been renamed")
}

// versioned adds a member, and leaves the rest to encoding/json.
type versioned struct{ List []replica }

func (v versioned) MarshalJSON() ([]byte, error) {
	type plain versioned
	return json.Marshal(struct {
		plain
		Version int
	}{plain(v), 1})
}

func TestR8_APlainSliceUnderAMarshalerKeepsItsPositions(t *testing.T) {
	got := update(t, `{"List":[{"x":1},{"x":2},{"host":"a","port":1,"x":3}]}`, func(v *versioned) { v.List[2].Host = "b" })
	require.Equal(t, `{"List":[{"x":1},{"x":2},{"host":"b","port":1,"x":3}]}`, got)
}

// exact tells letter cases apart, and panics on a value of another type.
type exact struct {
	Name string `json:"name"`
}

func (e *exact) UnmarshalJSON(data []byte) error {
	var members map[string]any
	err := json.Unmarshal(data, &members)
	for _, name := range []string{"name", "NAME"} {
		if v, ok := members[name]; ok {
			e.Name = v.(string)
		}
	}
	return err
}

func TestR8_AnUnmarshalerDecidesWhichCasesItReads(t *testing.T) {
	require.Equal(t, `{"NAME":"b","Name":"u"}`, update(t, `{"NAME":"a","Name":"u"}`, func(v *exact) { v.Name = "b" }))
}

// inherited gives its port to each replica that has none.
type inherited struct {
	Port int
	List []replica
}

func (v *inherited) UnmarshalJSON(data []byte) error {
	type plain inherited
	err := json.Unmarshal(data, (*plain)(v))
	for i := range v.List {
		v.List[i].Port = cmp.Or(v.List[i].Port, v.Port)
	}
	return err
}

func TestR8_AChangedDefaultIsSpelledOut(t *testing.T) {
	got := update(t, `{"Port":1,"List":[{"host":"a","x":1},{"host":"b","x":2}]}`, func(v *inherited) { v.Port = 2 })
	require.Equal(t, `{"Port":2,"List":[{"host":"a","x":1,"port":1},{"host":"b","x":2,"port":1}]}`, got)
}

type switched struct{ On bool }

func (s switched) IsZero() bool { return !s.On }

func TestR9_AnEmptiedObjectKeepsItsUnknownMembers(t *testing.T) {
	type value struct {
		S switched             `json:",omitzero"`
		P *switched            `json:",omitzero"`
		M map[string]*switched `json:",omitempty"`
	}
	for name, tc := range map[string]struct {
		prev string
		edit func(*value)
		want string
	}{
		"struct":          {`{"S":{"On":true,"x":1}}`, func(v *value) { v.S.On = false }, `{"S":{"On":false,"x":1}}`},
		"nothing unknown": {`{"S":{"On":true}}`, func(v *value) { v.S.On = false }, `{}`},
		"pointer":         {`{"P":{"On":true,"x":1}}`, func(v *value) { v.P.On = false }, `{"P":{"On":false,"x":1}}`},
		"nil pointer":     {`{"P":{"On":true,"x":1}}`, func(v *value) { v.P = nil }, `{}`},
		"omitted, then nil": {
			`{"P":{"x":1}}`, func(v *value) { v.P, v.S.On = nil, true }, `{"S":{"On":true}}`,
		},
		"deleted key": {`{"M":{"a":{"x":1}}}`, func(v *value) { delete(v.M, "a") }, `{}`},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, tc.want, update(t, tc.prev, tc.edit)) })
	}
}
