package persist

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"slices"

	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Verdict says why a checkpoint is not of a store's history. It is nil if it may be.
type Verdict error

// Judge compares a checkpoint with the store that a new cache has reached. samples yields the
// checkpoint's durable keys, a few at a time. The first few usually decide.
//
// A store that has none of those keys may have been emptied, or may have deleted them all.
// Only a read at the checkpoint's revision can tell. If that revision is compacted, the
// checkpoint is taken to be of another history: it would be of no use as a start anyway.
func Judge(read state.Reader, saved follow.Saved, samples iter.Seq[[]store.KeyValue], to state.Target) (Verdict, error) {
	switch {
	case saved.Cluster != to.Cluster && saved.Cluster != "" && to.Cluster != "":
		return fmt.Errorf("it is of cluster %s, and the store is cluster %s", saved.Cluster, to.Cluster), nil
	case saved.Revision > to.Revision:
		return fmt.Errorf("%w: the checkpoint has revision %d, and the store only %d", store.ErrRestored, saved.Revision, to.Revision), nil
	}
	var verdict Verdict
	for sample := range samples {
		lacked, err := lacking(read, sample, saved.Revision)
		if err == nil && len(lacked) > 0 {
			return fmt.Errorf("%w: it does not have %q as the checkpoint does at revision %d", store.ErrRestored, lacked[0].Key, saved.Revision), nil
		}
		if errors.Is(err, store.ErrRestored) {
			return err, nil
		}
		if errors.Is(err, store.ErrCompacted) {
			lacked, err = lacking(read, sample, to.Revision)
		}
		if len(lacked) < len(sample) || err != nil { // safeguard: checkpoint-needs-a-shared-key
			return nil, err
		}
		verdict = errors.New("the store has none of its keys, and no longer has its revision")
	}
	return verdict, nil
}

// lacking returns those of kvs that the store, at a revision, does not have with the same Created.
func lacking(read state.Reader, kvs []store.KeyValue, rev store.Revision) ([]store.KeyValue, error) {
	req := store.ReadRequest{Revision: rev, KeysOnly: true}
	for _, kv := range kvs {
		req.Ranges = append(req.Ranges, store.Range{Key: kv.Key})
	}
	created := map[string]store.Revision{}
	err := read(req, func(page store.Page) error {
		for _, kv := range page.KVs {
			created[kv.Key] = kv.Created
		}
		return nil
	})
	return slices.DeleteFunc(slices.Clone(kvs), func(kv store.KeyValue) bool { return kv.Created == created[kv.Key] }), err
}

// sampleSize is how many keys Judge asks for in one read.
const sampleSize = 64

// samples yields the durable keys of the mirrors that are at the checkpoint's revision.
func (k *Keeper) samples(yield func([]store.KeyValue) bool) {
	k.mu.Lock()
	newest := slices.DeleteFunc(slices.Clone(k.sections), func(s *section) bool { return s.Kind == checkpoint.Map || s.Revision != k.index.Revision })
	k.mu.Unlock()
	for _, s := range newest {
		for page := range k.pages(s) { // which deals with a failure
			durable := slices.DeleteFunc(page, func(kv store.KeyValue) bool { return kv.Created == 0 || kv.Lease != 0 })
			for sample := range slices.Chunk(durable, sampleSize) {
				if !yield(sample) {
					return
				}
			}
		}
	}
}

// Vet implements driver.Checkpoint. Its verdict takes effect once the cache has accepted the store.
func (k *Keeper) Vet(read state.Reader, to state.Target) error {
	verdict, err := Judge(read, k.Saved(), k.samples, to)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.verdict = verdict
	return err
}

// currentLocked sets the checkpoint aside if the cache has taken up another history.
// Every use of the checkpoint begins with it.
func (k *Keeper) currentLocked() {
	h := k.state.Head()
	if h.Offline || h.Reloads == 0 {
		return
	}
	verdict := k.verdict
	if h.EntriesEpoch != k.epoch {
		verdict, k.closing = cmp.Or(verdict, Verdict(errLostHistory)), closing{}
	}
	k.verdict, k.epoch = nil, h.EntriesEpoch
	if verdict != nil {
		k.disownLocked(verdict)
	}
}

var errLostHistory = fmt.Errorf("%w, or is another cluster", store.ErrRestored)

// disownLocked sets aside a checkpoint that is not of the store's history. That cannot wait
// for the next write, which may never come: an offline start could not tell that it is false.
func (k *Keeper) disownLocked(cause error) {
	if k.index.Written.IsZero() || k.unlocked {
		return
	}
	k.distrustLocked(cause)
	if err := k.setAsideLocked(); err != nil {
		_ = k.failedToWriteLocked(err) // which records and logs it
	}
}

// distrustLocked stops using the checkpoint, and says why. It may still be the last copy
// of somebody's data, so it is set aside before the next is put in its place.
func (k *Keeper) distrustLocked(cause error) {
	for _, s := range k.sections {
		s.gone = true
	}
	k.index, k.sections, k.distrusted = checkpoint.Index{}, nil, true
	k.edits++
	k.status.Errors++
	k.status.ReadErr = fmt.Errorf("checkpoint %q: %w", k.dir.Path(), cause)
	k.warn("checkpoint is not used", slog.Any("cause", k.status.ReadErr))
}

// setAsideLocked moves a distrusted checkpoint out of the way, if there is one.
func (k *Keeper) setAsideLocked() error {
	if !k.distrusted {
		return nil
	}
	path, err := k.dir.SetAside()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot set the old one aside: %w", err)
	}
	k.distrusted = false
	if err != nil {
		return nil
	}
	k.status.ReadErr = fmt.Errorf("%w; it is set aside as %q", k.status.ReadErr, path)
	k.warn("checkpoint is set aside", slog.String("file", path), slog.Any("cause", k.status.ReadErr))
	if err := errors.Join(k.dir.Sync(), k.dir.Prune()); err != nil {
		k.warn("old checkpoints were not tidied", slog.Any("cause", err))
	}
	return nil
}
