// Package persist keeps a cache's contents in a checkpoint, and starts its collections
// from there. It decides what of a checkpoint may be trusted, and what to carry over.
package persist

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Keeper looks after one cache's checkpoint.
type Keeper struct {
	dir    *checkpoint.Dir
	prefix string
	state  *state.State
	driver *driver.Driver
	log    *slog.Logger

	goroutines sync.WaitGroup
	writing    chan struct{} // holds a token during a write

	mu sync.Mutex
	// index and sections describe the file, unless it is distrusted.
	index      checkpoint.Index
	sections   []*section
	epoch      state.Epoch // whose history they are from
	distrusted bool
	verdict    Verdict  // of Vet, until it takes effect
	written    contents // what the file was made from
	edits      uint64   // counts what the file lacks, besides changes to collections
	opens      uint64   // counts the mirrors that have opened
	closing
	maps     map[*KeptMap]struct{}
	status   Status
	closed   bool
	unlocked bool // the file may be another cache's by now
}

// A section is one of the file's.
type section struct {
	checkpoint.Section
	// mirrorID names a mirror of this process that has all that the section has, and whose
	// image is to replace it. It is zero if there is none.
	mirrorID uint64
	gone     bool // the file no longer has it
}

// A Status is cache.CheckpointStats.
type Status struct {
	Revision store.Revision
	Written  time.Time
	ReadErr  error
	WriteErr error
	Errors   uint64
}

// Open locks dir, and reads what its checkpoint holds. One that cannot be used is no
// error. The driver has not started yet.
func Open(dir, prefix string, s *state.State, d *driver.Driver, log *slog.Logger) (*Keeper, error) {
	locked, err := checkpoint.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	k := &Keeper{dir: locked, prefix: prefix, state: s, driver: d, log: log, writing: make(chan struct{}, 1), maps: map[*KeptMap]struct{}{}}
	k.mu.Lock()
	defer k.mu.Unlock()
	index, err := locked.ReadIndex()
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		k.distrustLocked(err)
	case string(index.Prefix) != prefix:
		k.distrustLocked(fmt.Errorf("it is of the prefix %q, not %q", index.Prefix, prefix))
	default:
		k.index = index
		for _, s := range index.Sections {
			if s.Used.Equal(index.Written) { // it may have been open, and unchanged, ever since
				s.Used = time.Now().UTC()
			}
			k.sections = append(k.sections, &section{Section: s})
		}
	}
	return k, nil
}

// Saved implements driver.Checkpoint.
func (k *Keeper) Saved() follow.Saved {
	k.mu.Lock()
	defer k.mu.Unlock()
	return follow.Saved{Cluster: k.index.Cluster, Revision: k.index.Revision, Confirmed: k.index.Confirmed, Written: k.index.Written}
}

// Start begins to write checkpoints, once the driver has started.
func (k *Keeper) Start() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	k.goroutines.Go(k.keepWriting)
}

// Close writes a last checkpoint if anything has changed, and unlocks the directory.
// The driver has been stopped. A failure is only logged.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.goroutines.Wait()
	k.writing <- struct{}{} // for good
	h := k.state.Head()
	if h.Reloads > 0 {
		_ = k.write(context.Background(), false)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if h.Restored && h.Refusal == nil {
		k.disownLocked(errLostHistory)
	}
	k.unlocked = true
	_ = k.dir.Close() // which closes the lock's file even if it fails
}

// Status returns the keeper's.
func (k *Keeper) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	status := k.status
	status.Revision, status.Written = k.index.Revision, k.index.Written
	return status
}

func (k *Keeper) warn(message string, attrs ...slog.Attr) {
	k.log.LogAttrs(context.Background(), slog.LevelWarn, message, append([]slog.Attr{slog.String("prefix", k.prefix)}, attrs...)...)
}
