// Package recordtest checks the formats of the recipes' records.
package recordtest

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

// Golden checks that codec writes v as testdata/name has it, reads it back, and
// refuses a newer format by name. The file is what users have stored: it never
// changes.
func Golden[T any](t *testing.T, name string, codec cache.Codec[T], v T) {
	t.Helper()
	golden := load(t, name)
	encoded, err := codec.Encode("key", v, nil)
	require.NoError(t, err)
	require.Equal(t, string(golden), string(encoded))
	decoded, err := codec.Decode("key", golden)
	require.NoError(t, err)
	require.Equal(t, v, decoded)
	_, err = codec.Decode("key", bytes.Replace(golden, []byte(`"format":1`), []byte(`"format":2`), 1))
	require.ErrorContains(t, err, "format 2")
}

// Fuzz checks, starting from testdata/name, that whatever codec reads it can
// write and read again as the same record.
func Fuzz[T any](f *testing.F, name string, codec cache.Codec[T]) {
	f.Add(load(f, name))
	f.Fuzz(func(t *testing.T, data []byte) {
		canonical := func(data []byte) []byte {
			v, err := codec.Decode("key", data)
			if err != nil {
				return nil
			}
			out, err := codec.Encode("key", v, nil)
			require.NoError(t, err)
			return out
		}
		if once := canonical(data); once != nil {
			require.Equal(t, once, canonical(once))
		}
	})
}

func load(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return bytes.TrimSpace(data)
}
