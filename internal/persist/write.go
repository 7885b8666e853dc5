package persist

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

const (
	// The pause after a checkpoint is minPause, and restShare times what it took.
	minPause  = 2 * time.Second
	restShare = 50
	// A section whose collection is not open is carried over for maxUnused, if it is
	// among the maxCarried that were used last.
	maxUnused  = 7 * 24 * time.Hour
	maxCarried = 4096
)

// contents stands for what a checkpoint was made from. While it is the same, there is
// nothing new to write.
type contents struct{ changes, edits uint64 }

func (k *Keeper) keepWriting() {
	life := k.driver.Life()
	timer := time.NewTimer(minPause)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-life.Done():
			return
		}
		began := time.Now()
		_ = k.writeInTurn(life, false) // it is logged
		timer.Reset(minPause + restShare*time.Since(began))
	}
}

// Write writes a checkpoint now. While the cache is offline, the one that it serves is
// all that there is to write.
func (k *Keeper) Write(ctx context.Context) error {
	ctx, cancel := k.driver.Bind(ctx)
	defer cancel()
	for {
		var err error
		h := k.state.Head()
		reloading := h.Restored && h.Refusal == nil
		if reloading {
			_, err = k.driver.CurrentEpoch(ctx)
		} else {
			err = k.writeInTurn(ctx, true)
		}
		switch now := k.state.Head(); {
		case now.Closed && (err != nil || h.Closed):
			return store.ErrClosed
		case reloading && (err == nil || now.Refusal != nil):
		case err != nil || now.Epoch == h.Epoch:
			return err
		}
	}
}

func (k *Keeper) writeInTurn(ctx context.Context, always bool) error {
	select {
	case k.writing <- struct{}{}:
		defer func() { <-k.writing }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return k.write(ctx, always)
}

// An outline is what the next checkpoint will hold.
type outline struct {
	*moment
	index    checkpoint.Index
	contents contents
	images   []state.Image // of the moment, and of closed mirrors
	hotKeys  map[string][]string
	carried  []*section
	old      *os.File // which has those; nil if there are none
}

// write writes a checkpoint, if anything has changed or always is set.
func (k *Keeper) write(ctx context.Context, always bool) error {
	hotKeys, forgetMaps := k.hotKeys()
	o := k.outline(hotKeys, always)
	if o == nil {
		forgetMaps()
		return nil
	}
	err := k.carryOut(ctx, o)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	forgetMaps()
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		return k.failedToWriteLocked(err)
	}
	k.status.WriteErr = nil
	return nil
}

// outline returns nil if there is nothing to write.
func (k *Keeper) outline(hotKeys map[string][]string, always bool) *outline {
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.toSaveLocked(always)
	if m == nil {
		return nil
	}
	o := &outline{moment: m, contents: contents{m.Changes, k.edits}, images: slices.Concat(k.left, m.Mirrors), hotKeys: hotKeys}
	k.left = nil // even if the write fails, since they would otherwise pile up while the disk is full
	o.index = checkpoint.Index{Prefix: []byte(k.prefix), Cluster: m.Cluster, Revision: m.Revision, Confirmed: m.confirmed.UTC(), Written: time.Now().UTC()}
	if strings.HasPrefix(m.Cluster, store.ProvisionalCluster) {
		o.index.Cluster = "" // the next start judges the checkpoint by its keys
	}
	needed := always && m.Refusal == nil || o.contents != k.written
	renewed, sums := map[uint64]bool{}, map[string]uint32{}
	for _, image := range o.images {
		renewed[image.MirrorID] = true
	}
	for _, s := range k.sections {
		if s.Kind == checkpoint.Map {
			sums[string(s.Prefix)] = s.Sum
		}
		if renewed[s.mirrorID] || s.Kind == checkpoint.Map && o.hotKeys[string(s.Prefix)] != nil {
			s.Used = o.index.Written // in case o is not written
		} else if time.Since(s.Used) < maxUnused {
			o.carried = append(o.carried, s)
		}
	}
	for prefix, keys := range o.hotKeys {
		sum, found := sums[prefix]
		needed = needed || !found || sum != sumOf(keys)
	}
	slices.SortStableFunc(o.carried, func(a, b *section) int { return b.Used.Compare(a.Used) })
	o.carried = o.carried[:min(len(o.carried), maxCarried)]

	if !needed {
		return nil
	}
	if len(o.carried) > 0 {
		var err error
		if o.old, err = k.dir.Open(); err != nil {
			k.distrustLocked(err)
			o.carried = nil
		}
	}
	o.settleRevision(k.index.Confirmed)
	return o
}

// settleRevision makes the checkpoint's revision that of its newest mirrors, which are
// those that an offline start will serve. If they are older than the moment, all that is
// known of their age is the old checkpoint's time.
func (o *outline) settleRevision(oldConfirmed time.Time) {
	var newest store.Revision
	for _, s := range o.carried {
		newest = max(newest, s.Revision)
	}
	for _, image := range o.images {
		newest = max(newest, image.Revision)
	}
	if newest != 0 && newest != o.index.Revision {
		o.index.Revision, o.index.Confirmed = newest, oldConfirmed
	}
}

func (k *Keeper) carryOut(ctx context.Context, o *outline) error {
	draft, err := k.dir.Begin()
	if err == nil {
		defer draft.Discard()
		o.index, err = o.writeTo(checkpoint.NewWriter(interruptible{ctx, draft}))
	}
	if o.old != nil {
		o.old.Close()
	}
	if checkpoint.IsDamage(err) {
		k.mu.Lock()
		k.distrustLocked(err)
		k.mu.Unlock()
	}
	if err != nil {
		return err
	}
	if err := draft.Flush(); err != nil {
		return err
	}
	if err := k.publish(draft, o); err != nil {
		return err
	}
	return k.dir.Sync()
}

func (o *outline) writeTo(w *checkpoint.Writer) (checkpoint.Index, error) {
	for _, s := range o.carried { // only a write changes their places, so no lock is needed
		if err := w.Copy(s.Section, o.old); err != nil {
			return o.index, err
		}
	}
	for _, image := range o.images {
		s := checkpoint.Section{Kind: kindOf(image.Range), Prefix: []byte(image.Range.Key), Revision: image.Revision, Used: o.index.Written}
		if err := w.Add(s, image.Records); err != nil {
			return o.index, err
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(o.hotKeys)) {
		keys := o.hotKeys[prefix]
		s := checkpoint.Section{Kind: checkpoint.Map, Prefix: []byte(prefix), Used: o.index.Written, Sum: sumOf(keys)}
		if err := w.Add(s, func(yield func(store.KeyValue) bool) {
			for _, key := range keys {
				if !yield(store.KeyValue{Key: key}) {
					return
				}
			}
		}); err != nil {
			return o.index, err
		}
	}
	return w.Finish(o.index)
}

// publish makes draft the checkpoint, unless what it holds has been refuted meanwhile.
func (k *Keeper) publish(draft *checkpoint.Draft, o *outline) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	if k.epoch != o.EntriesEpoch || len(o.carried) > 0 && o.carried[0].gone {
		return errGone
	}
	if err := k.setAsideLocked(); err != nil {
		return err
	}
	if err := draft.Publish(); err != nil {
		return err
	}
	for _, s := range k.sections {
		s.gone = true
	}
	k.index, k.written, k.sections = o.index, o.contents, nil
	if k.opens != o.opens {
		k.edits++ // the file may have moved on without that mirror
	}
	for i, written := range o.index.Sections {
		s := new(section)
		if i < len(o.carried) {
			s = o.carried[i]
		} else if j := i - len(o.carried); j < len(o.images) {
			s.mirrorID = o.images[j].MirrorID
		}
		s.Section, s.gone = written, false
		k.sections = append(k.sections, s)
	}
	return nil
}

// failedToWriteLocked records a failure, and logs the first of a run of them.
func (k *Keeper) failedToWriteLocked(err error) error {
	err = fmt.Errorf("checkpoint %q: %w", k.dir.Path(), err)
	if k.status.WriteErr == nil {
		k.warn("checkpoint was not written", slog.Any("cause", err))
	}
	k.status.WriteErr = err
	k.status.Errors++
	return err
}

// An interruptible fails once its context has ended.
type interruptible struct {
	ctx context.Context
	io.Writer
}

func (w interruptible) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}
