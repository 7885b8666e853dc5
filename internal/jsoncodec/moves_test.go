package jsoncodec

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type hostState struct {
	Host  string
	State string
}

// byState is a slice that is written as one list of hosts for each state.
type byState []hostState

func (s byState) MarshalJSON() ([]byte, error) {
	lists := map[string][]map[string]string{}
	for _, r := range s {
		lists[r.State] = append(lists[r.State], map[string]string{"host": r.Host})
	}
	return json.Marshal(lists)
}

func (s *byState) UnmarshalJSON(data []byte) error {
	var lists map[string][]struct{ Host string }
	err := json.Unmarshal(data, &lists)
	for _, state := range slices.Sorted(maps.Keys(lists)) {
		for _, r := range lists[state] {
			*s = append(*s, hostState{r.Host, state})
		}
	}
	return err
}

// underHost is a slice that is written as an object with a member for each host.
type underHost []hostState

func (s underHost) MarshalJSON() ([]byte, error) {
	members := map[string]map[string]string{}
	for _, r := range s {
		members[r.Host] = map[string]string{"state": r.State}
	}
	return json.Marshal(members)
}

func (s *underHost) UnmarshalJSON(data []byte) error {
	var members map[string]struct{ State string }
	err := json.Unmarshal(data, &members)
	for _, host := range slices.Sorted(maps.Keys(members)) {
		*s = append(*s, hostState{host, members[host].State})
	}
	return err
}

func editHosts[T ~[]hostState](t *testing.T, prev string, edit func(T) T) (string, error) {
	v, err := New[T]().Decode("k", []byte(prev))
	require.NoError(t, err)
	data, err := New[T]().Encode("k", edit(v), []byte(prev))
	return string(data), err
}

func TestR8_AnElementThatAMarshalerMovesDoesNotLoseUnknownData(t *testing.T) {
	stopFirst := func(s byState) byState { s[0].State = "stopped"; return s }
	for prev, path := range map[string]string{
		`{"live":[{"host":"a","rack":1},{"host":"b"}],"stopped":[{"host":"c"}]}`: "$.live[0]",
		`{"live":[{"host":"a","rack":1},{"host":"b"}]}`:                          "$.live[0]",
		`{"live":[{"host":"a","rack":1}],"stopped":[{"host":"c"}]}`:              "$.live[0]",
	} {
		_, err := editHosts(t, prev, stopFirst)
		require.ErrorContains(t, err, path+".rack: ", prev)
	}
	_, err := editHosts(t, `{"a":{"state":"live","rack":1}}`, func(s underHost) underHost { s[0].Host = "b"; return s })
	require.ErrorContains(t, err, "$.a.rack: ")

	const prev = `{"live":[{"host":"a"},{"host":"b","rack":2}],"stopped":[{"host":"c"}]}`
	got, err := editHosts(t, prev, stopFirst)
	require.NoError(t, err, "the element that moves has no unknown data")
	require.JSONEq(t, `{"live":[{"host":"b","rack":2}],"stopped":[{"host":"a"},{"host":"c"}]}`, got)

	got, err = editHosts(t, prev, func(s byState) byState { return slices.Delete(s, 1, 2) })
	require.NoError(t, err, "the element is removed")
	require.JSONEq(t, `{"live":[{"host":"a"}],"stopped":[{"host":"c"}]}`, got)
}
