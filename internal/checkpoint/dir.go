package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"
)

const (
	fileName  = "checkpoint"
	draftName = fileName + ".new"
	lockName  = fileName + ".lock"
)

// A Dir is a directory that one cache has to itself. It holds the checkpoint, a lock file,
// the checkpoints that were set aside and, while the next is being written, that.
//
// Its files are reached through an os.Root. On Windows, only a file that was opened that way
// can be renamed or replaced while it is open, as a checkpoint is while a mirror starts from it.
type Dir struct {
	root *os.Root
	lock *flock.Flock
}

// OpenDir creates the directory if need be, and locks it.
func OpenDir(path string) (*Dir, error) {
	d, err := openDir(path)
	if err != nil {
		return nil, fmt.Errorf("checkpoint directory %q: %w", path, err)
	}
	return d, nil
}

func openDir(path string) (*Dir, error) {
	path, err := filepath.Abs(path) // the program may change its working directory
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{root, flock.New(filepath.Join(path, lockName), flock.SetPermissions(0o600))}
	locked, err := d.lock.TryLock()
	if !locked {
		return nil, errors.Join(cmp.Or(err, errors.New("another cache, in this process or another, is using it")), root.Close())
	}
	// This clears away what a crash has left, and shows that we may write here.
	probe, err := d.Begin()
	switch {
	case err == nil:
		probe.Discard()
	case !isFull(err): // a full disk fails only the writes
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// isFull reports whether err says that the disk, or the user's quota on it, is full.
func isFull(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	if runtime.GOOS == "windows" {
		const handleDiskFull, diskFull, diskQuotaExceeded = 39, 112, 1295
		return errno == handleDiskFull || errno == diskFull || errno == diskQuotaExceeded
	}
	return errno == syscall.ENOSPC || errno == syscall.EDQUOT
}

// Path returns the checkpoint's.
func (d *Dir) Path() string { return filepath.Join(d.root.Name(), fileName) }

// Close unlocks the directory.
func (d *Dir) Close() error { return errors.Join(d.lock.Unlock(), d.root.Close()) }

// Open opens the checkpoint. The file stays the same when the next is published.
func (d *Dir) Open() (*os.File, error) { return d.root.Open(fileName) }

// ReadIndex checks the checkpoint and returns its index. If there is none, the error
// matches fs.ErrNotExist.
func (d *Dir) ReadIndex() (Index, error) {
	f, err := d.Open()
	if err != nil {
		return Index{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Index{}, err
	}
	return ReadIndex(f, info.Size())
}

// A Draft is the next checkpoint. A crash at any moment leaves either the old one in
// place or, once Publish has renamed it, all of the new one.
type Draft struct {
	*os.File
	dir *Dir
}

// Begin starts a draft. There is one at a time.
func (d *Dir) Begin() (*Draft, error) {
	if err := d.root.Remove(draftName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := d.root.OpenFile(draftName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &Draft{f, d}, nil
}

// Flush closes the draft, once it is on the disk.
func (d *Draft) Flush() error { return errors.Join(d.Sync(), d.Close()) }

// Publish makes a flushed draft the checkpoint. Dir.Sync then makes that last.
func (d *Draft) Publish() error { return d.dir.root.Rename(draftName, fileName) }

// Discard removes a draft, unless it is published. If that fails, so does the next Begin.
func (d *Draft) Discard() {
	d.Close()
	_ = d.dir.root.Remove(draftName)
}

// Sync makes the last Publish or SetAside survive a crash of the machine.
func (d *Dir) Sync() error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	f, err := d.root.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) { // nor can some network file systems
		return nil
	}
	return err
}
