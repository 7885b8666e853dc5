package checkpoint

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// asidePrefix, with a number that rises, names a checkpoint that was set aside.
	asidePrefix = fileName + ".aside."
	// maxAside is how many of those are kept.
	maxAside = 4
)

type asideFile struct {
	number int
	size   int64
}

func (f asideFile) name() string { return asidePrefix + strconv.Itoa(f.number) }

// SetAside renames the checkpoint, so that it is neither served nor overwritten, and returns
// its new path. If there is none, the error matches fs.ErrNotExist.
func (d *Dir) SetAside() (string, error) {
	files, err := d.asideFiles()
	if err != nil {
		return "", err
	}
	next := asideFile{number: 1}
	if len(files) > 0 {
		next.number = files[len(files)-1].number + 1
	}
	if err := d.root.Rename(fileName, next.name()); err != nil {
		return "", err
	}
	return filepath.Join(d.root.Name(), next.name()), nil
}

// Prune deletes checkpoints that were set aside, until maxAside are left.
func (d *Dir) Prune() error {
	files, err := d.asideFiles()
	for err == nil && len(files) > maxAside {
		i := leastValuable(files)
		err = d.root.Remove(files[i].name())
		files = slices.Delete(files, i, i+1)
	}
	return err
}

// asideFiles returns the checkpoints that were set aside, the oldest first.
func (d *Dir) asideFiles() (files []asideFile, _ error) {
	entries, err := fs.ReadDir(d.root.FS(), ".")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		number, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), asidePrefix))
		if err != nil || (asideFile{number: number}).name() != entry.Name() || !entry.Type().IsRegular() {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		files = append(files, asideFile{number, info.Size()})
	}
	slices.SortFunc(files, func(a, b asideFile) int { return cmp.Compare(a.number, b.number) })
	return files, nil
}

// leastValuable picks the file to delete, which is never the largest or the newest. A process
// that keeps restarting against stores that keep losing their data sets aside one nearly
// empty checkpoint after another. Those must push out each other, and not the last full one.
// So it picks the oldest file for which a later one is at least half as large, if there is one.
func leastValuable(files []asideFile) int {
	largest := slices.MaxFunc(files, func(a, b asideFile) int { return cmp.Compare(a.size, b.size) })
	for i, f := range files {
		if f != largest && slices.ContainsFunc(files[i+1:], func(later asideFile) bool { return 2*later.size >= f.size }) {
			return i
		}
	}
	return 1 // each is far larger than the next, so the first is the largest
}
