package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPartitionsFailOverAndComeBack(t *testing.T) {
	t.Parallel()
	const table, partitions = " /databases/d/tables/t", 12
	ctx, c := t.Context(), newCluster(t, "-ttl", "5s") // the victim's must expire
	n, victim := c.nodes[0], c.nodes[2]
	must(call[none](ctx, n, "PUT /databases/d", ""))
	must(call[none](ctx, n, "PUT"+table, fmt.Sprintf(`{"partitions":%d}`, partitions)))
	settle := func(brokers ...string) (owners [partitions]ownerInfo) {
		require.NoError(t, until(ctx, func() (err error) {
			seen := map[string]bool{}
			for i := range owners {
				if owners[i], err = call[ownerInfo](ctx, n, fmt.Sprint("GET", table, "/partitions/", i, "/owner"), ""); err != nil {
					return err
				}
				seen[owners[i].Broker] = true
			}
			if !slices.Equal(slices.Sorted(maps.Keys(seen)), brokers) {
				return fmt.Errorf("the owners are %v", owners)
			}
			return nil
		}))
		return owners
	}
	before := settle("broker-1", "broker-2", "broker-3")
	victim.kill()
	for i, now := range settle("broker-1", "broker-2") {
		if before[i].Broker == victim.id {
			require.Greater(t, now.Token, before[i].Token)
		}
	}
	require.NoError(t, victim.start())
	settle("broker-1", "broker-2", "broker-3")

	// The first release wrote a file of ids alone, and had no file for partitions.
	victim.kill()
	sessions := filepath.Join(victim.dir, "sessions")
	_, ids, _ := strings.Cut(string(must(os.ReadFile(sessions))), "\n")
	require.NoError(t, os.WriteFile(sessions, []byte(ids), 0o600))
	require.NoError(t, os.Remove(filepath.Join(victim.dir, "owner-sessions")))
	require.NoError(t, victim.start())
}
