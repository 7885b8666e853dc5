package ownership

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

// The release 57063fc wrote this file on etcd, in three runs.
func TestASessionFileOfTheSecondReleaseOpens(t *testing.T) {
	ids, err := readSessions("testdata/sessions.57063fc")
	require.NoError(t, err)
	require.Equal(t, []cache.SessionID{0x37e4a2c4573e8a06, 0x37e4a2c4573e8a0e, 0x37e4a2c4573e8a16}, ids)
}

func TestTheSessionFileKeepsItsFormat(t *testing.T) {
	want, path := []cache.SessionID{0x694d9b5c1a2e7f04, 0x2a}, filepath.Join(t.TempDir(), "sessions")
	golden, err := os.ReadFile("testdata/sessions.v1")
	require.NoError(t, err)
	require.NoError(t, writeSessions(path, want))
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(golden), string(written))
	for text, problem := range map[string]string{
		string(golden): "", "694d9b5c1a2e7f04\r\n2a\r\n": "",
		"format=2\n2a\n": "format=2", "2a\nport=80\n": "port=80", "0\n": `"0"`,
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		if got, err := readSessions(path); problem == "" {
			require.NoError(t, err)
			require.Equal(t, want, got)
		} else {
			require.ErrorContains(t, err, problem)
			require.ErrorContains(t, err, path)
		}
	}
}
