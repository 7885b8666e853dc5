package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"
)

// A Dir is a directory that one cache has to itself. It holds the checkpoint, a lock
// file and, while the next checkpoint is being written, that.
type Dir struct {
	path string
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
	d := &Dir{path, flock.New(filepath.Join(path, "checkpoint.lock"), flock.SetPermissions(0o600))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another cache, in this process or another, is using it")
	}
	// This clears away what a crash has left, and shows that we may write here.
	probe, err := d.Begin()
	switch {
	case err == nil:
		probe.Discard()
	case !errors.Is(err, syscall.ENOSPC): // a full disk fails only the writes
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Path returns the checkpoint's.
func (d *Dir) Path() string { return filepath.Join(d.path, "checkpoint") }

// Close unlocks the directory.
func (d *Dir) Close() error { return d.lock.Unlock() }

// Remove deletes the checkpoint.
func (d *Dir) Remove() error { return os.Remove(d.Path()) }

// ReadIndex checks the checkpoint and returns its index. If there is none, the error
// matches fs.ErrNotExist.
func (d *Dir) ReadIndex() (Index, error) {
	f, err := os.Open(d.Path())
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
	name := d.Path() + ".new"
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &Draft{f, d}, nil
}

// Flush closes the draft, once it is on the disk.
func (d *Draft) Flush() error { return errors.Join(d.Sync(), d.Close()) }

// Publish makes a flushed draft the checkpoint. Dir.Sync then makes that last.
func (d *Draft) Publish() error { return os.Rename(d.Name(), d.dir.Path()) }

// Discard removes a draft, unless it is published.
func (d *Draft) Discard() {
	d.Close()
	os.Remove(d.Name())
}

// Sync makes the last Publish survive a crash of the machine.
func (d *Dir) Sync() error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	f, err := os.Open(d.path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
