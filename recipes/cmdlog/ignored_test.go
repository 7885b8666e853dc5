package cmdlog

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// An order is a command or an effect of an older release.
type order struct {
	Name  string  `json:"name"`
	Items []order `json:"items,omitempty"`
}

// A renamedOrder reads the field "title" as its name.
type renamedOrder order

func (o *renamedOrder) UnmarshalJSON(data []byte) error {
	var old struct{ Title string }
	err := json.Unmarshal(data, &old)
	o.Name = old.Title
	return err
}

// openCounter opens a log that counts its commands. Each has one effect, the JSON text given.
func openCounter[C, E any](t *testing.T, b *testbed.Bed, command cache.Codec[C], effect cache.Codec[E], text string) *Log[int, C, E] {
	c, err := cache.Open(bounded(t), b.Store, "test/")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	l, err := Open(bounded(t), c, "cmds/", Machine[int, C, E]{
		Apply: func(n int, _ ID, _ C) (int, []E, error) {
			e, err := effect.Decode("", []byte(text))
			return n + 1, []E{e}, err
		},
		State: cache.JSON[int](), Command: command, Effect: effect,
		Namespace: "app/", Resource: func(E) string { return "app/x" },
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func TestAnOlderReleaseStopsAtAFieldThatItWouldIgnore(t *testing.T) {
	for command, field := range map[string]string{
		`{"name":"a","force":true}`:                 "force",
		`{"name":"a","items":[{"name":"b","n":2}]}`: "n",
		`{"name":"a","limits":{"bytes":1}}`:         "limits",
		`{"Name":"a","tags":[""]}`:                  "tags",
		`{ "NAME": "a" }`:                           "",
		`{"name":"a","force":false,"n":0,"s":"","p":null,"l":[],"o":{"at":"0001-01-01T00:00:00Z"}}`: "",
	} {
		b := testbed.Memory(t)
		_, err := openCounter(t, b, cache.String(), cache.String(), "{}").Append(bounded(t), command)
		require.NoError(t, err)
		n, err := openCounter(t, b, cache.JSON[order](), cache.String(), "{}").State()
		if field == "" {
			require.NoError(t, err, command)
			require.Equal(t, 1, n)
			continue
		}
		require.ErrorIs(t, err, ErrUnreadable, command)
		require.ErrorContains(t, err, `the field "`+field+`"`)
		require.Zero(t, n)
	}
}

func TestAFieldThatIsReadUnderAnotherNameIsNotIgnored(t *testing.T) {
	b := testbed.Memory(t)
	_, err := openCounter(t, b, cache.String(), cache.String(), "{}").Append(bounded(t), `{"title":"a"}`)
	require.NoError(t, err)
	n, err := openCounter(t, b, cache.JSON[renamedOrder](), cache.String(), "{}").State()
	require.NoError(t, err)
	require.Equal(t, 1, n)
}

func TestAnEffectIsNotCarriedOutWithoutOneOfItsFields(t *testing.T) {
	b := testbed.Memory(t)
	_, err := openCounter(t, b, cache.String(), cache.String(), `{"name":"a","dryRun":true}`).Append(bounded(t), "")
	require.NoError(t, err)
	guard := lead(t, open(t, b.Store))
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	err = openCounter(t, b, cache.String(), cache.JSON[order](), "{}").Execute(ctx, guard, func(context.Context, string, order) error {
		t.Error("the effect was carried out")
		cancel()
		return nil
	})
	require.ErrorIs(t, err, ErrUnreadable)
	require.ErrorContains(t, err, "dryRun")
}
