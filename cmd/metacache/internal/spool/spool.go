// Package spool holds any number of keys in bounded memory, and gives them back in order.
// What does not fit goes to a private temporary file, as sorted runs that are merged on reading.
package spool

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

const (
	defaultMemory = 4 << 20
	// recordOverhead is about what a Record takes in memory, besides its key and value.
	recordOverhead = 96
)

// A Record is an entry, with a number whose meaning is up to the caller.
type Record struct {
	snapshot.Entry
	Tag int64

	unread *io.SectionReader // the value, during a merge, if it is large
}

// A Spool is ready for use as its zero value. It must be closed.
type Spool struct {
	memory int // overrides defaultMemory, for tests

	held      []Record
	heldBytes int

	file    *TempFile
	runs    []run
	lastKey string // of the last run
}

// A run is a stretch of the file whose records are in order.
type run struct{ start, end int64 }

// Add adds a record, and keeps its value.
func (s *Spool) Add(r Record) error {
	s.held = append(s.held, r)
	s.heldBytes += len(r.Key) + len(r.Value) + recordOverhead
	if s.heldBytes < defaultMemory && (s.memory == 0 || s.heldBytes < s.memory) {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("writing a temporary file (TMPDIR says where): %w", err)
	}
	return nil
}

func (s *Spool) sortHeld() {
	byKey := func(a, b Record) int { return strings.Compare(a.Key, b.Key) }
	if !slices.IsSortedFunc(s.held, byKey) {
		slices.SortStableFunc(s.held, byKey)
	}
}

// spill moves the held records to the file. Input that is in order makes one long run.
func (s *Spool) spill() (err error) {
	if s.file == nil {
		s.file, err = NewTempFile()
		if err != nil {
			return err
		}
		s.runs = []run{{}}
	}
	s.sortHeld()
	if s.held[0].Key < s.lastKey {
		end := s.runs[len(s.runs)-1].end
		s.runs = append(s.runs, run{end, end})
	}
	out := bufio.NewWriterSize(s.file, 64<<10)
	var encoded []byte
	for _, r := range s.held {
		encoded = appendRecord(encoded[:0], r)
		_, _ = out.Write(encoded) // Flush returns the error
		s.runs[len(s.runs)-1].end += int64(len(encoded))
	}
	s.lastKey = s.held[len(s.held)-1].Key
	clear(s.held)
	s.held, s.heldBytes = s.held[:0], 0
	return out.Flush()
}

// All yields the records in the order of their keys, and those of one key in the order in
// which they were added. It may be called more than once.
func (s *Spool) All() iter.Seq2[Record, error] {
	s.sortHeld()
	var parts []iter.Seq2[Record, error]
	for _, r := range s.runs {
		parts = append(parts, readRun(s.file, r))
	}
	merged := mergeAll(append(parts, func(yield func(Record, error) bool) {
		for _, r := range s.held {
			if !yield(r, nil) {
				return
			}
		}
	}))
	return func(yield func(Record, error) bool) {
		for r, err := range merged {
			if err == nil {
				err = r.load()
			}
			if err != nil {
				err = fmt.Errorf("reading a temporary file: %w", err)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// Close removes the file.
func (s *Spool) Close() {
	if s.file != nil {
		s.file.Remove()
	}
}

// mergeAll merges sorted sequences, as a tree of merges of two. Earlier ones win ties.
func mergeAll(parts []iter.Seq2[Record, error]) iter.Seq2[Record, error] {
	if len(parts) == 1 {
		return parts[0]
	}
	early, late := mergeAll(parts[:len(parts)/2]), mergeAll(parts[len(parts)/2:])
	return func(yield func(Record, error) bool) {
		next, stop := iter.Pull2(late)
		defer stop()
		l, lateErr, more := next()
		for e, err := range early {
			for ; err == nil && more && (lateErr != nil || l.Key < e.Key); l, lateErr, more = next() {
				if !yield(l, lateErr) || lateErr != nil {
					return
				}
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
		for more && yield(l, lateErr) {
			l, lateErr, more = next()
		}
	}
}
