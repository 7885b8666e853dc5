package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/spool"
	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/store"
)

// readCheckpoint reads in itself if that is a file on a disk. Otherwise it saves the stream
// first, since a checkpoint's index is at its end.
func (f *File) readCheckpoint(ctx context.Context, in, stream io.Reader) error {
	if file, ok := in.(*os.File); ok {
		info, err := file.Stat()
		if err == nil && info.Mode().IsRegular() {
			return f.readSections(ctx, file, info.Size())
		}
	}
	saved, err := spool.NewTempFile()
	if err != nil {
		return err
	}
	defer saved.Remove()
	size, err := io.Copy(saved, stream)
	if err != nil {
		return err
	}
	return f.readSections(ctx, saved, size)
}

func rangeOf(s checkpoint.Section) store.Range {
	return store.Range{Key: string(s.Prefix), Prefix: s.Kind == checkpoint.Mirror}
}

func (f *File) readSections(ctx context.Context, r io.ReaderAt, size int64) error {
	index, err := checkpoint.ReadIndex(r, size)
	if err != nil {
		return err
	}
	mirrors := slices.DeleteFunc(index.Sections, func(s checkpoint.Section) bool {
		return s.Kind != checkpoint.Mirror && s.Kind != checkpoint.SingleKey
	})
	if len(mirrors) == 0 {
		return errors.New("the checkpoint holds no values: its cache had no mirror, and of a map it keeps only names")
	}
	f.Info = snapshot.Info{Origin: snapshot.FromCheckpoint, Revision: index.Revision}
	f.Notes = []string{fmt.Sprintf("a checkpoint of revision %d, written %s. It has only what its cache mirrored",
		index.Revision, index.Written.Format(time.RFC3339))}

	// Where mirrors overlap, the newest decides, also that a key is absent.
	slices.SortStableFunc(mirrors, func(a, b checkpoint.Section) int { return cmp.Compare(b.Revision, a.Revision) })
	var newer snapshot.Cover
	var wanted []checkpoint.Section
	for i, s := range mirrors {
		if i > 0 && s.Revision < mirrors[i-1].Revision {
			newer = f.Cover
		}
		own := snapshot.Cover{rangeOf(s)}
		f.Cover = snapshot.NewCover(append(own, f.Cover...)...)
		own = own.Intersect(f.want)
		if slices.Equal(own.Intersect(newer), own) {
			continue
		}
		wanted = append(wanted, s)
		if err := f.readSection(ctx, r, s, newer); err != nil {
			return err
		}
	}
	f.noteAges(wanted, mirrors[0].Revision)
	return nil
}

// noteAges records which of some sections, newest first, are older than the checkpoint's newest
// mirror. That one need not be among them: what is restored prefix by prefix must agree too.
func (f *File) noteAges(sections []checkpoint.Section, last store.Revision) {
	var newest, older []store.Range
	for _, s := range sections {
		if s.Revision == last {
			newest = append(newest, rangeOf(s))
		} else {
			f.Oldest, f.Newest = s.Revision, snapshot.NewCover(newest...)
		}
		if s.Revision < f.Revision {
			older = append(older, rangeOf(s))
		}
	}
	if len(older) > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("mirrors that had been closed are of older revisions, back to %d: %v",
			sections[len(sections)-1].Revision, snapshot.NewCover(older...)))
	}
}

func (f *File) readSection(ctx context.Context, r io.ReaderAt, s checkpoint.Section, except snapshot.Cover) error {
	for page, err := range s.Pages(r) {
		if err != nil {
			return err
		}
		for _, kv := range page {
			if except.Contains(kv.Key) {
				continue
			}
			if err := f.add(ctx, snapshot.Entry{KeyValue: kv, NameOnly: kv.Created == 0}, 0); err != nil {
				return err
			}
		}
	}
	return nil
}
