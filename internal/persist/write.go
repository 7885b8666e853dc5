package persist

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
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
	// A closed mirror is kept current for at least linger, unless more than maxLingering are.
	linger       = 30 * time.Second
	maxLingering = 256
)

// contents stands for what a checkpoint was made from. While it is the same, there is
// nothing new to write.
type contents struct{ changes, edits uint64 }

// leaving stands for the mirrors that had been closed at some time. Were they let go at
// the next write, the checkpoint could move on without them in the midst of a shutdown.
type leaving struct {
	since  time.Time
	forget func() // nil if there are none
}

// afterWrite lets go of those that have lingered. The write had n closed mirrors, which
// forget lets go of.
func (l *leaving) afterWrite(n int, forget func()) {
	switch {
	case n == 0 || n > maxLingering:
		forget()
		*l = leaving{}
	case l.forget == nil:
		*l = leaving{time.Now(), forget}
	case time.Since(l.since) >= linger:
		l.forget()
		*l = leaving{}
	}
}

func (k *Keeper) keepWriting() {
	life := k.follower.Life()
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
	for {
		h := k.state.Head()
		switch {
		case h.Closed:
			return store.ErrClosed
		case h.Restored:
			if _, err := k.follower.CurrentEpoch(ctx); err != nil {
				return err
			}
			continue
		}
		bound, cancel := k.follower.Bind(ctx)
		err := k.writeInTurn(bound, true)
		cancel()
		switch {
		case err != nil && k.state.Head().Closed:
			return store.ErrClosed
		case err != nil || k.state.Head().Epoch == h.Epoch:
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

// A plan is what the next checkpoint will hold.
type plan struct {
	index    checkpoint.Index
	epoch    state.Epoch
	contents contents
	opens    uint64 // Keeper.opens, before the images were taken
	images   []state.Image
	hotKeys  map[string][]string
	carried  []*section
	old      *os.File // which has those; nil if there are none
}

// write writes a checkpoint, if anything has changed or always is set.
func (k *Keeper) write(ctx context.Context, always bool) error {
	closedMirrors, forgetMirrors := k.state.MirrorsClosed()
	hotKeys, forgetMaps := k.hotKeys()
	confirmed := k.follower.Status().Confirmed // first, so that it holds of the images
	k.mu.Lock()
	k.currentLocked()
	opens := k.opens
	k.mu.Unlock()
	h, images, changes := k.state.Images()
	if h.Offline || h.Restored {
		return nil
	}
	p := &plan{epoch: h.Epoch, contents: contents{changes: changes}, opens: opens, images: images, hotKeys: hotKeys}
	p.index = checkpoint.Index{Prefix: []byte(k.prefix), Cluster: k.follower.Cluster(), Revision: h.Revision, Confirmed: confirmed.UTC(), Written: time.Now().UTC()}
	var err error
	needed := k.complete(p, always)
	if needed {
		err = k.carryOut(ctx, p)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	// After a failure too, since they would otherwise pile up while the disk is full.
	k.leaving.afterWrite(closedMirrors, forgetMirrors)
	forgetMaps()
	return k.report(needed, err)
}

// complete adds to p what is carried over, and reports whether p needs to be written.
func (k *Keeper) complete(p *plan, always bool) (needed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	p.contents.edits = k.edits
	needed = always || p.contents != k.written
	renewed, sums := map[uint64]bool{}, map[string]uint32{}
	for _, image := range p.images {
		renewed[image.MirrorID] = true
	}
	for _, s := range k.sections {
		if s.Kind == checkpoint.Map {
			sums[string(s.Prefix)] = s.Sum
		}
		if renewed[s.mirrorID] || s.Kind == checkpoint.Map && p.hotKeys[string(s.Prefix)] != nil {
			s.Used = p.index.Written // in case p is not written
		} else if time.Since(s.Used) < maxUnused {
			p.carried = append(p.carried, s)
		}
	}
	for prefix, keys := range p.hotKeys {
		sum, found := sums[prefix]
		needed = needed || !found || sum != sumOf(keys)
	}
	slices.SortStableFunc(p.carried, func(a, b *section) int { return b.Used.Compare(a.Used) })
	p.carried = p.carried[:min(len(p.carried), maxCarried)]

	p.settleRevision(k.index.Confirmed)
	if needed && len(p.carried) > 0 {
		var err error
		if p.old, err = os.Open(k.dir.Path()); err != nil {
			k.distrustLocked(err)
			p.carried = nil
		}
	}
	return needed
}

// settleRevision makes the checkpoint's revision that of its newest mirrors, which are
// those that an offline start will serve. If they are older than the head, all that is
// known of their age is the old checkpoint's time.
func (p *plan) settleRevision(oldConfirmed time.Time) {
	var newest store.Revision
	for _, s := range p.carried {
		newest = max(newest, s.Revision)
	}
	for _, image := range p.images {
		newest = max(newest, image.Revision)
	}
	if newest != 0 && newest != p.index.Revision {
		p.index.Revision, p.index.Confirmed = newest, oldConfirmed
	}
}

func (k *Keeper) carryOut(ctx context.Context, p *plan) error {
	draft, err := k.dir.Begin()
	if err == nil {
		defer draft.Discard()
		p.index, err = p.writeTo(checkpoint.NewWriter(interruptible{ctx, draft}))
	}
	if p.old != nil {
		p.old.Close()
	}
	if checkpoint.IsDamage(err) {
		k.distrust(err)
	}
	if err != nil {
		return err
	}
	if err := draft.Flush(); err != nil {
		return err
	}
	if err := k.publish(draft, p); err != nil {
		return err
	}
	return k.dir.Sync()
}

func (p *plan) writeTo(w *checkpoint.Writer) (checkpoint.Index, error) {
	for _, s := range p.carried { // only a write changes their places, so no lock is needed
		if err := w.Copy(s.Section, p.old); err != nil {
			return p.index, err
		}
	}
	for _, image := range p.images {
		s := checkpoint.Section{Kind: kindOf(image.Range), Prefix: []byte(image.Range.Key), Revision: image.Revision, Used: p.index.Written}
		if err := w.Add(s, image.Records); err != nil {
			return p.index, err
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(p.hotKeys)) {
		keys := p.hotKeys[prefix]
		s := checkpoint.Section{Kind: checkpoint.Map, Prefix: []byte(prefix), Used: p.index.Written, Sum: sumOf(keys)}
		if err := w.Add(s, func(yield func(store.KeyValue) bool) {
			for _, key := range keys {
				if !yield(store.KeyValue{Key: key}) {
					return
				}
			}
		}); err != nil {
			return p.index, err
		}
	}
	return w.Finish(p.index)
}

// publish makes draft the checkpoint, unless what it holds has been refuted meanwhile.
func (k *Keeper) publish(draft *checkpoint.Draft, p *plan) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.currentLocked(); k.epoch != p.epoch || len(p.carried) > 0 && p.carried[0].gone {
		return errGone
	}
	if err := draft.Publish(); err != nil {
		return err
	}
	for _, s := range k.sections {
		s.gone = true
	}
	k.index, k.written, k.sections = p.index, p.contents, nil
	if k.opens != p.opens {
		k.edits++ // the file may have moved on without that mirror
	}
	for i, written := range p.index.Sections {
		s := new(section)
		if i < len(p.carried) {
			s = p.carried[i]
		} else if j := i - len(p.carried); j < len(p.images) {
			s.mirrorID = p.images[j].MirrorID
		}
		s.Section, s.gone = written, false
		k.sections = append(k.sections, s)
	}
	return nil
}

// report records the outcome of a write, and logs the first failure of a run of them.
func (k *Keeper) report(tried bool, err error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !tried:
	case err == nil:
		k.status.WriteErr = nil
	default:
		err = fmt.Errorf("checkpoint %q: %w", k.dir.Path(), err)
		if k.status.WriteErr == nil {
			k.log.Warn("checkpoint was not written", slog.String("prefix", k.prefix), slog.Any("cause", err))
		}
		k.status.WriteErr = err
		k.status.Failures++
	}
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
