package reconcile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/metacache/metacache/recipes/internal/backoff"
)

// eraseAttempts bounds the wait for a directory's writers to under a second.
const eraseAttempts = 10

func writeSynced(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// move renames durably.
func move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(syncDir(filepath.Dir(to)), syncDir(filepath.Dir(from)))
}

// erase removes a tree, although whoever has it open may still be adding to it.
func erase(ctx context.Context, path string) error {
	pause := backoff.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}
	for attempt := 1; ; attempt++ {
		err := os.RemoveAll(path)
		if !errors.Is(err, fs.ErrExist) || attempt == eraseAttempts { // ErrExist: not empty
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}
