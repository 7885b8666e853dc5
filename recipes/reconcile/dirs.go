package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/metacache/metacache/cache"
)

const (
	liveDir    = "live"
	asideDir   = "aside"
	scratchDir = ".reconcile-scratch" // whatever is half made or half removed
	tokenFile  = "token.json"
	lockFile   = ".reconcile.lock"
)

// Dirs is [Resources] that are directories. Under its root, "live" has one for
// each incarnation, and "aside" has what was set aside, until an operator
// deletes it. A directory enters and leaves "live" by a single rename.
//
// The root is on one file system. Each pass locks it, so Reconcilers that share it
// by mistake take turns, and the token then stops one that has another store.
type Dirs struct{ root string }

var (
	_ Resources = (*Dirs)(nil)
	_ Mover     = (*Dirs)(nil)
)

// OpenDirs returns the directories under root, which it creates if need be. It
// removes nothing, and the result needs no closing.
func OpenDirs(root string) (*Dirs, error) {
	if root == "" {
		return nil, errors.New("reconcile: the root is empty")
	}
	root, err := filepath.Abs(root)
	for _, dir := range []string{liveDir, asideDir, scratchDir} {
		if err == nil {
			err = os.MkdirAll(filepath.Join(root, dir), 0o777)
		}
	}
	if err == nil {
		err = syncDir(root)
	}
	if err != nil {
		return nil, fmt.Errorf("reconcile: %w", err)
	}
	return &Dirs{root}, nil
}

// Path returns the directory of an incarnation of key, whether or not it exists.
// It does no I/O, and is safe to call at any time.
//
// The file ".reconcile.json" in it identifies it; the rest is the caller's.
// Never create the directory itself, as [os.MkdirAll] of a path inside it would:
// one made that way is unidentified, and is set aside.
func (d *Dirs) Path(key string, created cache.Revision) string {
	return filepath.Join(d.root, liveDir, dirName(ID{key, created}))
}

// lock waits until no other pass, in any process, has the root.
func (d *Dirs) lock(ctx context.Context) (unlock func(), err error) {
	const poll = 10 * time.Millisecond
	file := flock.New(filepath.Join(d.root, lockFile), flock.SetPermissions(0o666))
	_, err = file.TryLockContext(ctx, poll)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) { // some file systems have no locks
		return nil, fmt.Errorf("lock %s, which another process may be reconciling: %w", d.root, err)
	}
	return func() { _ = file.Unlock() }, nil // at worst, the lock goes with the process
}

// scratch returns an unused path that Tidy covers.
func (d *Dirs) scratch() string { return filepath.Join(d.root, scratchDir, rand.Text()) }

// List implements [Resources]. The names are those of entries in "live".
func (d *Dirs) List(ctx context.Context) (held []ID, unidentified []string, err error) {
	entries, err := os.ReadDir(filepath.Join(d.root, liveDir))
	if err != nil {
		return nil, nil, err
	}
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		switch id, ok, err := identify(filepath.Join(d.root, liveDir, e.Name())); {
		case err != nil:
			return nil, nil, err
		case ok:
			held = append(held, id)
		default:
			unidentified = append(unidentified, e.Name())
		}
	}
	return held, unidentified, nil
}

// Create implements [Resources].
func (d *Dirs) Create(_ context.Context, id ID) error {
	path := d.Path(id.Key, id.Created)
	if _, ok, err := identify(path); ok || err != nil {
		return err
	}
	draft := d.scratch()
	if err := os.Mkdir(draft, 0o777); err != nil {
		return err
	}
	if err := writeLabel(filepath.Join(draft, labelFile), id, 0); err != nil {
		return err
	}
	if err := syncDir(draft); err != nil {
		return err
	}
	return move(draft, path)
}

// Remove implements [Resources]. The directory leaves its path first, so those
// who are writing in it can open no more files by that path.
func (d *Dirs) Remove(ctx context.Context, id ID) error {
	path, doomed := d.Path(id.Key, id.Created), d.scratch()
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := move(path, doomed); err != nil {
		return err
	}
	return erase(ctx, doomed)
}

// SetAside implements [Resources]. It moves the entry into a new directory under
// "aside", named after the time.
func (d *Dirs) SetAside(_ context.Context, name string) error {
	if name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name {
		return fmt.Errorf("%q is not the name of a directory entry", name)
	}
	aside := filepath.Join(d.root, asideDir)
	dir := filepath.Join(aside, time.Now().UTC().Format("20060102T150405Z-")+rand.Text())
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	err := syncDir(aside)
	if err == nil {
		err = move(filepath.Join(d.root, liveDir, name), filepath.Join(dir, name))
	}
	if err != nil {
		_ = os.Remove(dir) // only if it is empty
	}
	return err
}

// Rename implements [Mover]. During the rename the label agrees with both names, so
// a crash leaves the directory identified.
func (d *Dirs) Rename(_ context.Context, id ID, created cache.Revision) error {
	from, to := d.Path(id.Key, id.Created), d.Path(id.Key, created)
	if err := d.relabel(from, id, created); err != nil {
		return err
	}
	if err := move(from, to); err != nil {
		return err
	}
	return d.relabel(to, ID{id.Key, created}, 0)
}

func (d *Dirs) relabel(dir string, id ID, next cache.Revision) error {
	draft := d.scratch()
	if err := writeLabel(draft, id, next); err != nil {
		return err
	}
	return move(draft, filepath.Join(dir, labelFile))
}

// Shelve implements [Mover], as [Dirs.SetAside] does.
func (d *Dirs) Shelve(ctx context.Context, id ID) error { return d.SetAside(ctx, dirName(id)) }

// Tidy implements [Resources].
func (d *Dirs) Tidy(ctx context.Context) error {
	dir := filepath.Join(d.root, scratchDir)
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = errors.Join(err, erase(ctx, filepath.Join(dir, e.Name())))
	}
	return err
}

// LoadToken implements [Resources].
func (d *Dirs) LoadToken(context.Context) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(d.root, tokenFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// SaveToken implements [Resources].
func (d *Dirs) SaveToken(_ context.Context, token []byte) error {
	draft := d.scratch()
	if err := writeSynced(draft, token); err != nil {
		return err
	}
	return move(draft, filepath.Join(d.root, tokenFile))
}
