package fence

import (
	"testing"

	"github.com/metacache/metacache/recipes/internal/record"
	"github.com/metacache/metacache/recipes/internal/recordtest"
)

func TestMarkFormat(t *testing.T) {
	recordtest.Golden(t, "mark.json", markCodec, mark{Header: record.Header{Format: 1}, Revision: 4200, Created: 7})
}
