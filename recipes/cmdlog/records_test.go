package cmdlog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/recipes/internal/record"
	"github.com/metacache/metacache/recipes/internal/recordtest"
)

func TestGoldenRecords(t *testing.T) {
	h, id := record.Header{Format: 1}, ID{12, 0xc0ffee5eed1e55}
	at := position{ID: id, Segment: 11}
	recordtest.Golden(t, "head.json", headCodec, headRecord{h, at, true})
	recordtest.Golden(t, "command.json", commandCodec, commandRecord{h, at, []byte("create \xff")})
	recordtest.Golden(t, "effects.json", effectsCodec, effectsRecord{h, id, [][]byte{[]byte("+app/a"), []byte("-app/b")}})
	recordtest.Golden(t, "progress.json", progressCodec, progressRecord{h, id, 1})
	recordtest.Golden(t, "snapshot.json", snapshotCodec, snapshotRecord{h, at, 1, checksum([]byte("{}"))})

	require.Equal(t, "log/00000000000000000011/00000000000000000012-00c0ffee5eed1e55", at.key())
	require.Equal(t, "effects/00000000000000000012-00c0ffee5eed1e55", effectsKey(id))
	require.Equal(t, "parts/00000000000000000012-00c0ffee5eed1e55/0000000003", partKey(id, 3))
}

func TestAnIDHasOneText(t *testing.T) {
	for _, text := range []string{"", "12", "12-1", "012-00c0ffee5eed1e55", "12-00C0FFEE5EED1E55", "-1-00c0ffee5eed1e55"} {
		require.Error(t, new(ID).UnmarshalText([]byte(text)), text)
	}
}

func FuzzHead(f *testing.F)     { recordtest.Fuzz(f, "head.json", headCodec) }
func FuzzCommand(f *testing.F)  { recordtest.Fuzz(f, "command.json", commandCodec) }
func FuzzEffects(f *testing.F)  { recordtest.Fuzz(f, "effects.json", effectsCodec) }
func FuzzProgress(f *testing.F) { recordtest.Fuzz(f, "progress.json", progressCodec) }
func FuzzSnapshot(f *testing.F) { recordtest.Fuzz(f, "snapshot.json", snapshotCodec) }
