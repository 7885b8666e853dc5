package plan

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

var layout = Layout{Root: "/app", Stamps: "/app.metacache", MaxRequest: 1 << 20}

// Stores of every release must agree on the stamps, or their guards stop holding.
func TestStampsKeepTheirFormat(t *testing.T) {
	parents, stamps := layout.Scaffold()
	var got strings.Builder
	fmt.Fprintln(&got, "parents", parents)
	fmt.Fprintln(&got, "stamps", len(stamps), stamps[0], stamps[len(stamps)-1])
	fmt.Fprintln(&got, "version of a new directory", ownDirectory)
	for _, key := range []string{"/a", "/app/a", "/app/b", "/app/tables/a", "/app/tables/t1", "/app/tables/写"} {
		require.Contains(t, stamps, layout.Stamp(key))
		fmt.Fprintln(&got, key, layout.Stamp(key))
	}
	want, err := os.ReadFile("testdata/stamps.v1.txt")
	require.NoError(t, err)
	require.Equal(t, string(want), got.String())
}

// On a lease's connection the watch runs on, so only what came before the commit's
// own stamp may count against it.
func TestAWitnessIgnoresWhatFollowsTheCommit(t *testing.T) {
	var cut tree.Tree
	cut.Set("/app", &tree.Node{})
	cut.Set("/app/leader", &tree.Node{Data: []byte{}, Czxid: 1, Mzxid: 1})
	p, err := New(layout, store.Txn{
		Guards: []store.Guard{{Key: "/app/leader", Condition: store.CreatedAt, Revision: 1}},
		Puts:   []store.Put{{Key: "/app/claim", Lease: 1}},
	}, &cut)
	require.NoError(t, err)
	committedAt := func(version int32) wire.Reply {
		return wire.Reply{Results: []wire.Result{{Stat: wire.Stat{Version: version}}}}
	}

	p.SeeStamp(layout.Stamp("/app/claim"), 1)
	p.See(wire.Event{Type: wire.Deleted, Path: "/app/leader"})
	p.See(wire.Event{Type: wire.Created, Path: "/app/leader"})
	p.SeeStamp(layout.Stamp("/app/claim"), 2)
	require.Empty(t, p.SlippedBefore(committedAt(1)))
	require.Equal(t, "/app/leader", p.SlippedBefore(committedAt(2)))
}
