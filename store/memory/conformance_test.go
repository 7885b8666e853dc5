package memory_test

import (
	"context"
	"testing"

	"go.uber.org/goleak"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) storetest.Backend {
		st := memory.New()
		return storetest.Backend{
			Store:   st,
			Compact: func(_ context.Context, rev store.Revision) error { return st.Compact(rev) },
		}
	})
}
