package writer

import (
	"testing"
	"time"

	"github.com/metacache/metacache/recipes/internal/record"
	"github.com/metacache/metacache/recipes/internal/recordtest"
)

func TestStateFormat(t *testing.T) {
	recordtest.Golden(t, "state.v1.json", stateCodec, state{
		Header: record.Header{Format: 1}, Epoch: 42, Next: 7, Prior: 30, First: 5,
		Active: time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC), Expired: true,
	})
}

func FuzzState(f *testing.F) { recordtest.Fuzz(f, "state.v1.json", stateCodec) }
