package checkpoint

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestW12_PruningKeepsTheLargestAndTheNewest(t *testing.T) {
	for name, c := range map[string]struct{ sizes, kept []int64 }{
		"a crash loop":    {[]int64{900, 10, 11, 12, 13, 14}, []int64{900, 12, 13, 14}},
		"ever smaller":    {[]int64{900, 300, 100, 30, 10}, []int64{900, 100, 30, 10}},
		"two full copies": {[]int64{400, 900, 300, 10, 11, 12}, []int64{900, 300, 11, 12}},
	} {
		path := t.TempDir()
		d, err := OpenDir(path)
		require.NoError(t, err)
		for _, size := range c.sizes {
			require.NoError(t, os.WriteFile(filepath.Join(path, fileName), make([]byte, size), 0o600))
			_, err := d.SetAside()
			require.NoError(t, err)
			require.NoError(t, d.Prune())
		}
		files, err := d.asideFiles()
		require.NoError(t, err)
		var kept []int64
		for _, f := range files {
			kept = append(kept, f.size)
		}
		require.Equal(t, c.kept, kept, name)
		require.NoError(t, d.Close())
	}
}

func TestS4_AFullQuotaIsAFullDisk(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has other numbers")
	}
	for errno, full := range map[syscall.Errno]bool{syscall.ENOSPC: true, syscall.EDQUOT: true, syscall.EACCES: false} {
		require.Equal(t, full, isFull(&fs.PathError{Op: "open", Err: errno}), errno)
	}
}
