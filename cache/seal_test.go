//go:build race

package cache_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

const changedOrders = `a reader has changed the shared value of key "orders" ("/b/t/orders" in the store, revision 2)`

func TestTheNextReaderOfAChangedValuePanicsWithItsKey(t *testing.T) {
	b := testbed.Memory(t)
	b.Put("/b/t/orders", `[1]`)
	e := must(newMap(t, open(t, b.Store), "t/", cache.JSON[[]int]()).Get(t.Context(), "orders"))
	shared := e.Value()
	shared[0] = 2
	defer func() {
		require.Contains(t, recover(), changedOrders)
		shared[0] = 1
	}()
	e.Value()
}

// The panic may be on the cache's goroutine, so each case has a process of its own.
func TestAChangedValueIsReportedWhenItLeavesTheCache(t *testing.T) {
	const variable = "METACACHE_TEST_CHANGE"
	if kind, how, ok := strings.Cut(os.Getenv(variable), " "); ok {
		changeAndLetGo(t, kind, how)
		return
	}
	for _, c := range []string{"map replaced", "map closed", "map invalidated", "mirror replaced", "mirror closed"} {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), fmt.Sprint(variable, "=", c))
		out, err := cmd.CombinedOutput()
		require.Error(t, err, c)
		require.Contains(t, string(out), changedOrders, c)
	}
}

func changeAndLetGo(t *testing.T, kind, how string) {
	b, ctx := testbed.Memory(t), t.Context()
	b.Put("/b/t/orders", `[1]`)
	c := must(cache.Open(ctx, b.Store, "/b/"))
	m := newMap(t, c, "t/", cache.JSON[[]int]())
	get := m.Get
	if kind == "mirror" {
		get = must(cache.NewMirror(ctx, c, "t/", cache.JSON[[]int]())).Get
	}
	must(get(ctx, "orders")).Value()[0] = 2
	switch how {
	case "replaced":
		must(m.Put(ctx, "orders", nil))
	case "invalidated":
		m.Invalidate("orders")
	case "closed":
		c.Close()
	}
}
