package testbed

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// backup copies the data directory without stopping the server, which would
// disturb its watchers. The copy is what a crash would leave: a whole database,
// and a log that is at least as new.
func (s *etcdServer) backup() func() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	db, err := s.admin.Snapshot(ctx) // the file itself may change while it is read
	require.NoError(s.t, err)
	defer db.Close()
	saved := s.newDir()
	require.NoError(s.t, writeSparse(filepath.Join(saved, "member", "snap", "db"), db))
	require.NoError(s.t, copyFiles(saved, s.dir, "member/snap/*.snap"))
	require.NoError(s.t, copyFiles(saved, s.dir, "member/wal/*.wal"))

	return func() {
		lost, dir := s.current, s.newDir()
		require.NoError(s.t, copyFiles(dir, saved, "member/*/*"))
		s.start(dir)
		for _, p := range s.proxies {
			p.Switch(s.current.Endpoint())
		}
		lost.Kill()
	}
}

// copyFiles copies the files of the directory from that match pattern.
func copyFiles(to, from, pattern string) error {
	dir := os.DirFS(from)
	names, err := fs.Glob(dir, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		f, err := dir.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(writeSparse(filepath.Join(to, name), f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// writeSparse writes r to a new file, leaving holes for runs of zeros: etcd
// allocates 64 MB for each log file, and tests use little of it.
func writeSparse(path string, r io.Reader) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	buf, zeros := make([]byte, 256<<10), make([]byte, 256<<10)
	for size := int64(0); ; {
		n, readErr := r.Read(buf)
		if !bytes.Equal(buf[:n], zeros[:n]) {
			if _, err := f.WriteAt(buf[:n], size); err != nil {
				return err
			}
		}
		size += int64(n)
		if errors.Is(readErr, io.EOF) {
			return f.Truncate(size)
		}
		if readErr != nil {
			return readErr
		}
	}
}
