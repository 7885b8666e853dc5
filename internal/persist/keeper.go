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
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Keeper looks after one cache's checkpoint.
type Keeper struct {
	dir      *checkpoint.Dir
	prefix   string
	state    *state.State
	follower *driver.Follower
	log      *slog.Logger

	goroutines sync.WaitGroup
	writing    chan struct{} // holds a token during a write
	leaving    leaving       // guarded by that token

	mu sync.Mutex
	// index and sections describe the file, less what has turned out to be useless.
	index    checkpoint.Index
	sections []*section
	epoch    state.Epoch // whose history they are from
	written  contents    // what the file was made from
	edits    uint64      // counts what the file lacks, besides changes to collections
	opens    uint64      // counts the mirrors that have opened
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

// A Status describes a keeper at one moment.
type Status struct {
	Revision store.Revision
	Written  time.Time
	Failures uint64
	ReadErr  error
	WriteErr error
}

// Open locks dir, and reads what its checkpoint holds. One that cannot be used is no
// error. The follower has not started yet.
func Open(dir, prefix string, state *state.State, follower *driver.Follower, log *slog.Logger) (*Keeper, error) {
	d, err := checkpoint.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	k := &Keeper{dir: d, prefix: prefix, state: state, follower: follower, log: log, writing: make(chan struct{}, 1), maps: map[*KeptMap]struct{}{}}
	switch index, err := d.ReadIndex(); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		k.distrust(err)
	case string(index.Prefix) != prefix:
		k.distrust(fmt.Errorf("it is of the prefix %q, not %q", index.Prefix, prefix))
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

// Saved describes the checkpoint, for an offline start.
func (k *Keeper) Saved() driver.Saved {
	k.mu.Lock()
	defer k.mu.Unlock()
	return driver.Saved{Cluster: k.index.Cluster, Revision: k.index.Revision, Confirmed: k.index.Confirmed, Written: k.index.Written}
}

// Start checks the checkpoint against the store, if the follower has reached that, and
// begins to write checkpoints.
func (k *Keeper) Start() {
	saved, cluster := k.Saved(), k.follower.Cluster()
	k.mu.Lock()
	defer k.mu.Unlock()
	switch h := k.state.Head(); {
	case h.Epoch != 0: // which currentLocked deals with
	case saved.Cluster != cluster && saved.Cluster != "" && cluster != "":
		k.removeLocked(fmt.Errorf("it is of cluster %s, and the store is cluster %s", saved.Cluster, cluster))
	case saved.Revision > h.Revision:
		k.removeLocked(fmt.Errorf("%w: the checkpoint has revision %d, and the store only %d", store.ErrRestored, saved.Revision, h.Revision))
	}
	k.goroutines.Go(k.keepWriting)
}

// Close writes a last checkpoint if anything has changed, and unlocks the directory.
// The follower has been stopped. A failure is only logged.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.goroutines.Wait()
	k.writing <- struct{}{} // for good
	if k.state.Head().Reloads > 0 {
		_ = k.write(context.Background(), false)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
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

// currentLocked drops the checkpoint if the store has been restored since it was made.
func (k *Keeper) currentLocked() {
	if epoch := k.state.Head().Epoch; epoch != k.epoch {
		if k.epoch = epoch; !k.index.Written.IsZero() {
			k.removeLocked(fmt.Errorf("%w, or is another cluster", store.ErrRestored))
		}
	}
}

// removeLocked drops a checkpoint that is not from the store's history, and deletes it.
// The next write may never come, and an offline start could not tell that it is false.
func (k *Keeper) removeLocked(cause error) {
	if k.distrustLocked(cause); !k.unlocked {
		_ = k.dir.Remove() // if that fails, so will the next write, which is logged
	}
}

// distrust drops the whole checkpoint, and says why. The next write replaces the file.
func (k *Keeper) distrust(cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.distrustLocked(cause)
}

func (k *Keeper) distrustLocked(cause error) {
	for _, s := range k.sections {
		s.gone = true
	}
	k.index, k.sections = checkpoint.Index{}, nil
	k.edits++
	k.status.Failures++
	k.status.ReadErr = fmt.Errorf("checkpoint %q: %w", k.dir.Path(), cause)
	k.log.Warn("checkpoint is not used", slog.String("prefix", k.prefix), slog.Any("cause", k.status.ReadErr))
}
