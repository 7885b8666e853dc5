package jsoncodec

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func update[T any](t *testing.T, prev string, edit func(*T)) string {
	t.Helper()
	codec, data := New[T](), []byte(prev)
	v, err := codec.Decode("k", data)
	require.NoError(t, err)
	edit(&v)
	got, err := codec.Encode("k", v, data)
	require.NoError(t, err)
	require.Equal(t, prev, string(data), "prev was changed")
	return string(got)
}

func TestR4_UpdateKeepsWhatItDidNotChange(t *testing.T) {
	rename := func(v *topic) { v.Name = "b" }
	addr := netip.MustParseAddr("::1")
	for name, tc := range map[string]struct {
		prev string
		edit func(*topic)
		want string
	}{
		"unknown field": {`{"x":[1, 12345678901234567890123],"name":"a"}`, rename, `{"x":[1, 12345678901234567890123],"name":"b"}`},
		"spelling":      {`{"ratio":9007199254740993,"NAME":"a","leader":{ "host":"\u0061"}}`, rename, `{"ratio":9007199254740993,"NAME":"b","leader":{ "host":"\u0061"}}`},
		"layout":        {"\ufeff{\r\n  \"x\": 1\r\n}\r\n", rename, "{\r\n  \"x\": 1,\r\n  \"name\": \"b\"\r\n}\r\n"},
		"UTF-16":        {inUTF16(`{"x":"é"}`, binary.BigEndian), rename, `{"x":"é","name":"b"}`},
		"null":          {`null`, rename, `{"name":"b"}`},
		"duplicates":    {`{"name":"a","x":1,"Name":"c"}`, rename, `{"x":1,"Name":"b"}`},
		"split object":  {`{"leader":{"host":"h","x":1},"Leader":{"port":1}}`, rename, `{"Leader":{"host":"h","x":1,"port":1},"name":"b"}`},
		"absent stays":  {`{"x":1}`, func(v *topic) { v.Count = 1 }, `{"x":1,"count":1}`},
		"omitted zero":  {`{"COUNT":0}`, func(v *topic) { v.Count = 1 }, `{"COUNT":1}`},
		"zeroed":        {`{"Count":1,"x":1,"\u0063ount":2}`, func(v *topic) { v.Count = 0 }, `{"x":1}`},
		"Unicode case":  {`{"leader":{"rac\u212a":"r"}}`, func(v *topic) { v.Leader.Rack = "" }, `{"leader":{}}`},
		"nested":        {`{"leader":{"x":1,"port":1}}`, func(v *topic) { v.Leader.Port = 2 }, `{"leader":{"x":1,"port":2}}`},
		"holder gone":   {`{"leader":{"x":1}}`, func(v *topic) { v.Leader = nil }, `{}`},
		"omitted object": {
			`{"standby":{"x":1}}`, func(v *topic) { v.Standby.Port = 2 }, `{"standby":{"x":1,"host":"","port":2}}`,
		},
		"short array": {`{"pair":[1]}`, func(v *topic) { v.Pair[1] = 2 }, `{"pair":[1,2]}`},
		"map keys keep their case": {
			`{"byName":{"a":{"x":1},"A":{"x":2}}}`,
			func(v *topic) { delete(v.ByName, "a"); v.ByName["A"] = replica{Port: 2} },
			`{"byName":{"A":{"x":2,"port":2}}}`,
		},
		"integer keys": {
			`{"byID":{"01":{"x":1},"+2":{"x":2}}}`,
			func(v *topic) { delete(v.ByID, 1); v.ByID[2] = replica{Port: 2} },
			`{"byID":{"+2":{"x":2,"port":2}}}`,
		},
		"text key removed": {
			`{"x":1,"byAddr":{"::01":1,"::02":2},"y":2}`, func(v *topic) { delete(v.ByAddr, addr) }, `{"x":1,"byAddr":{"::02":2},"y":2}`,
		},
		"text key changed": {`{"x":1,"byAddr":{"::01":1}}`, func(v *topic) { v.ByAddr[addr] = 2 }, `{"x":1,"byAddr":{"::1":2}}`},
		"raw message order": {
			`{"x":1,"raw":{"a":1,"b":2}}`, func(v *topic) { v.Raw = json.RawMessage(`{"b":2,"a":1}`) }, `{"x":1,"raw":{"b":2,"a":1}}`,
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, tc.want, update(t, tc.prev, tc.edit)) })
	}
}

func TestR4_UnknownFieldsFollowTheirElement(t *testing.T) {
	const (
		a = `{"host":"a","port":1,"x":"a"}`
		b = `{"host":"b","port":1,"x":"b"}`
		c = `{"host":"c","port":1}`
	)
	list := func(elements ...string) string { return "[" + strings.Join(elements, ",") + "]" }
	for name, tc := range map[string]struct {
		prev string
		v    []replica
		want string
	}{
		"moved":            {list(a, b), []replica{{"b", 1, ""}, {"c", 1, ""}, {"a", 1, ""}}, list(b, c, a)},
		"removed, added":   {list(c, b), []replica{{"b", 1, ""}, {"d", 1, ""}}, list(b, `{"host":"d","port":1}`)},
		"edited and moved": {list(a, b), []replica{{"b", 2, ""}}, `[{"host":"b","port":2,"x":"b"}]`},
		"equal twins":      {`[{"x":1},{"x":2}]`, []replica{{}, {}, {"c", 1, ""}}, list(`{"x":1}`, `{"x":2}`, c)},
		"nothing unknown":  {list(a, `{ "HOST":"b" }`), []replica{{"a", 1, ""}, {"c", 0, ""}}, list(a, `{ "HOST":"c" }`)},
		"name outranks port": {
			`[{"host":"a","port":1,"x":"a"},{"host":"b","port":2,"x":"b"}]`, []replica{{"b", 1, ""}}, list(b),
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, update(t, tc.prev, func(v *[]replica) { *v = tc.v }))
		})
	}
}

// renamed also reads its field under a former name, which it never writes.
type renamed struct{ Size int }

func (r *renamed) UnmarshalJSON(data []byte) error {
	var both struct{ Size, Former int }
	err := json.Unmarshal(data, &both)
	r.Size = max(both.Size, both.Former)
	return err
}

func TestOnlyMembersThatBreakTheValueAreDropped(t *testing.T) {
	got := update(t, `{"a":{"x":1,"former":5,"y":2},"b":{"former":6}}`, func(v *map[string]*renamed) { (*v)["a"].Size = 1 })
	require.Equal(t, `{"a":{"x":1,"y":2,"Size":1},"b":{"former":6}}`, got)
}

// Each former name conflicts with the new value, and each takes an experiment to find.
func TestManyConflictsCostNoUnknownData(t *testing.T) {
	padding := `{"x":"` + strings.Repeat("x", probeBytes/probeSteps) + `"}`
	prev := "[" + strings.Repeat(`{"former":1},`, probeSteps) + `{"former":7,` + padding[1:] + "]"
	got := update(t, prev, func(v *[]renamed) { clear((*v)[:probeSteps]) })
	require.Equal(t, 1, strings.Count(got, "former"))
	require.Contains(t, got, padding[1:])
}

func TestBadPrevIsIgnored(t *testing.T) {
	for _, prev := range []string{"", "{", "\xff", `{"x":1,"port":"one"}`} {
		got, err := New[replica]().Encode("k", replica{Host: "<&>"}, []byte(prev))
		require.NoError(t, err)
		require.Equal(t, `{"host":"<&>","port":0}`, string(got))
	}
}

type label struct{ text string }

func (l label) MarshalText() ([]byte, error) { return []byte(l.text), nil }

func TestEncodeRefusesToAlterStrings(t *testing.T) {
	for want, v := range map[string]topic{
		"value.Name holds":             {Name: "\xff"},
		"value.Replicas[1].Host holds": {Replicas: []replica{{}, {Host: "caf\xe9"}}},
		`value.ByName["\xff"] holds`:   {ByName: map[string]replica{"\xff": {}}},
		"value.Extra holds":            {Extra: &label{"\xff"}},
		"raw message holds":            {Raw: json.RawMessage("\"\xff\"")},
	} {
		_, err := New[topic]().Encode("k", v, nil)
		require.ErrorContains(t, err, want+" invalid UTF-8")
	}
	got, err := New[topic]().Encode("k", topic{Name: "\ufffd", Raw: json.RawMessage(`"\ufffd"`)}, nil)
	require.NoError(t, err)
	require.Equal(t, "{\"name\":\"\ufffd\",\"raw\":\"\\ufffd\"}", string(got))
}

func TestEncodeRefusesWhatItCouldNotDecode(t *testing.T) {
	_, err := New[io.Reader]().Encode("k", strings.NewReader(""), nil)
	require.ErrorContains(t, err, "could not be read back")
}

func BenchmarkUpdate(b *testing.B) {
	for _, n := range []int{3, 10000} {
		b.Run(fmt.Sprint(n, "_elements"), func(b *testing.B) {
			v := make([]replica, n)
			for i := range v {
				v[i] = replica{Host: fmt.Sprint("host-", i), Port: 9092}
			}
			codec := New[[]replica]()
			prev, err := codec.Encode("k", v, nil)
			require.NoError(b, err)
			slices.Reverse(v)
			v[0].Port++
			for b.Loop() {
				_, err = codec.Encode("k", v, prev)
			}
			require.NoError(b, err)
		})
	}
}
