package reconcile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/recipes/internal/record"
	"github.com/metacache/metacache/recipes/internal/recordtest"
)

func TestGoldenRecords(t *testing.T) {
	h := record.Header{Format: 1}
	recordtest.Golden(t, "token.json", tokenCodec, token{Header: h, Nonce: "N2", Previous: "N1", Serial: 2, Mirror: "%2Fb%2Fparts%2F"})
	recordtest.Golden(t, "label.json", labelCodec, label{Header: h, Key: "db%2Ft1%2F0", Created: 42})
	recordtest.Golden(t, "token.saved.json", tokenCodec, token{Header: h, Nonce: "N2", Serial: 2, Home: "H", Moves: 1, Moving: true, Created: 7, Modified: 9})
	recordtest.Golden(t, "label.renaming.json", labelCodec, label{Header: h, Key: "a", Created: 42, Next: 7})
	recordtest.Golden(t, "bucket.json", bucketCodec, bucket{Header: h, Removed: []removal{{"056962dcecce4c4d", 42, 1}}})
	recordtest.Golden(t, "moves.json", moveCountCodec, moveCount{Header: h, Moves: 1})
	hash, name := (&removals{mirror: "db/"}).hash("t1/0")
	require.Equal(t, "05/056962dcecce4c4d", name+"/"+hash)
	require.Equal(t, "db_t1_0-056962dcecce4c4da74353b30b2ef27e-42", dirName(ID{"db/t1/0", 42}))
}

func FuzzToken(f *testing.F) { recordtest.Fuzz(f, "token.json", tokenCodec) }
func FuzzLabel(f *testing.F) { recordtest.Fuzz(f, "label.json", labelCodec) }
