// Package source reads the sources that are files: checkpoints, exports and etcdctl's output.
// It checks all of a file before it gives out any key.
package source

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/spool"
	"github.com/metacache/metacache/internal/checkpoint"
)

// A File is the part of a file that was asked for. It must be closed.
type File struct {
	snapshot.Info
	// Notes say what a user should know before trusting the file.
	Notes []string

	want    snapshot.Cover
	tick    func()
	records spool.Spool
}

// Open reads the keys in want from a file or a checkpoint's directory. It calls tick for each key.
func Open(ctx context.Context, path string, want snapshot.Cover, tick func()) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	var aside []string
	if info.IsDir() {
		path, aside, err = checkpoint.List(path)
		if err != nil {
			return nil, withoutPath(err)
		}
	}
	in, err := checkpoint.OpenFile(path)
	switch missing := info.IsDir() && errors.Is(err, fs.ErrNotExist); {
	case missing && len(aside) > 0:
		return nil, fmt.Errorf("the directory has only checkpoints that were set aside. Name one (the newest is last): %s", strings.Join(aside, ", "))
	case missing:
		return nil, errors.New("the directory has no checkpoint")
	case err != nil:
		return nil, withoutPath(err)
	}
	defer in.Close()
	f, err := Read(ctx, in, want, tick)
	if err == nil && len(aside) > 0 {
		f.Notes = append(f.Notes, "the directory also has checkpoints that were set aside, which may hold data that the store has lost: "+strings.Join(aside, ", "))
	}
	return f, err
}

// withoutPath drops the path from an error, since the caller names the source.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// Read is [Open] for a stream.
func Read(ctx context.Context, in io.Reader, want snapshot.Cover, tick func()) (*File, error) {
	f := &File{want: want, tick: tick}
	buffered := bufio.NewReaderSize(in, 64<<10)
	start, _ := buffered.Peek(len(checkpoint.Magic)) // the next read repeats an error
	var err error
	if string(start) == checkpoint.Magic {
		err = f.readCheckpoint(ctx, in, buffered)
	} else {
		err = f.readJSON(ctx, buffered)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) add(ctx context.Context, e snapshot.Entry, line int64) error {
	f.tick()
	if err := ctx.Err(); err != nil || !f.want.Contains(e.Key) {
		return err
	}
	return f.records.Add(spool.Record{Entry: e, Tag: line})
}

func (f *File) readJSON(ctx context.Context, in io.Reader) (err error) {
	ascending, previous := true, ""
	f.Info, err = jsonfile.Read(in, func(e snapshot.Entry, line int64) error {
		ascending, previous = ascending && previous < e.Key, e.Key
		return f.add(ctx, e, line)
	})
	if err != nil {
		return err
	}
	if f.Origin == snapshot.FromCheckpoint {
		f.Notes = append(f.Notes, "it was exported from a checkpoint, which has only what its cache mirrored")
	}
	if f.Oldest != 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("its parts are of different revisions, from %d to %d", f.Oldest, f.Revision))
	}
	if ascending {
		return nil
	}
	return f.checkRepeats()
}

func (f *File) checkRepeats() error {
	var previous spool.Record
	for r, err := range f.records.All() {
		if err != nil {
			return err
		}
		if r.Key == previous.Key {
			return fmt.Errorf("line %d: %q is also on line %d; remove one of them", r.Tag, r.Key, previous.Tag)
		}
		previous = r
	}
	return nil
}

// Entries yields the keys in cover. If several mirrors of a checkpoint have a key, it
// prefers one that has the value.
func (f *File) Entries(ctx context.Context, cover snapshot.Cover) snapshot.Entries {
	return func(yield func(snapshot.Entry, error) bool) {
		var best snapshot.Entry
		for r, err := range f.records.All() {
			if err == nil {
				err = ctx.Err()
			}
			switch {
			case err != nil:
				yield(snapshot.Entry{}, err)
				return
			case !cover.Contains(r.Key), r.Key == best.Key && !best.NameOnly:
				continue
			case r.Key != best.Key && best.Key != "":
				if !yield(best, nil) {
					return
				}
			}
			best = r.Entry
		}
		if best.Key != "" {
			yield(best, nil)
		}
	}
}

// Close frees what f holds.
func (f *File) Close() { f.records.Close() }
