package memory_test

import (
	"context"
	"testing"

	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) storetest.Backend {
		st := memory.New()
		return storetest.Backend{
			Store:   st,
			Compact: func(_ context.Context, rev store.Revision) error { return st.Compact(rev) },
		}
	})
}
