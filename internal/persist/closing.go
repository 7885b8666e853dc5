package persist

import (
	"cmp"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

const (
	// After closing a mirror, a program has shutdownGap to close the next, or the cache.
	shutdownGap = 30 * time.Second
	// maxShutdown is how long it may go on so, since no newer checkpoint is written meanwhile.
	maxShutdown = 2 * time.Minute
)

// A moment is the open mirrors at one revision.
type moment struct {
	state.Images
	confirmed time.Time // they have every write from before it
	opens     uint64    // Keeper.opens
	taken     time.Time
}

// closing is what a keeper remembers of closed mirrors.
//
// A program that shuts down closes its mirrors one by one, and an offline start can serve
// only mirrors that were saved at one revision. So closing the first pins that moment, and it
// is what gets saved. The pin goes if the shutdown turns out to be none: a mirror opens, or
// its time runs out.
type closing struct {
	pinned *moment
	until  time.Time
	// left has the closed mirrors of pins that have gone, until the next checkpoint.
	left []state.Image
}

// Pin is called just before a mirror is closed.
func (k *Keeper) Pin() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pinned = k.toSaveLocked(false)
	k.until = time.Now().Add(shutdownGap)
}

func (k *Keeper) unpinLocked() {
	if k.pinned == nil {
		return
	}
	open := map[uint64]bool{}
	for _, image := range k.state.Images().Mirrors {
		open[image.MirrorID] = true
	}
	for _, image := range k.pinned.Mirrors {
		if !open[image.MirrorID] && len(k.left) < maxCarried {
			k.left = append(k.left, image)
		}
	}
	k.pinned = nil
}

// toSaveLocked returns the moment for the next checkpoint, or nil if the cache has nothing
// that the store has vouched for. If current is set, it has all that reads can see now.
func (k *Keeper) toSaveLocked(current bool) *moment {
	k.currentLocked()
	confirmed := k.driver.Status().Confirmed // first, so that it holds of the images
	now := &moment{k.state.Images(), confirmed, k.opens, time.Now()}
	if now.Offline || now.EntriesEpoch != k.epoch {
		return nil
	}
	if k.pinned != nil && (now.taken.After(k.until) || now.taken.Sub(k.pinned.taken) > maxShutdown || current && k.pinned.Changes != now.Changes) {
		k.unpinLocked()
	}
	return cmp.Or(k.pinned, now)
}

// replacedBy returns the closed mirrors that have no value that a new mirror will lack.
func (k *Keeper) replacedBy(r store.Range, belongs func(string) bool) []state.Image {
	k.mu.Lock()
	k.unpinLocked()
	left := slices.Clone(k.left)
	k.mu.Unlock()
	return slices.DeleteFunc(left, func(image state.Image) bool {
		if image.Range != r || belongs == nil {
			return image.Range != r
		}
		for kv := range image.Records {
			if kv.Created != 0 && !belongs(r.Key+kv.Key) {
				return true
			}
		}
		return false
	})
}

func (k *Keeper) forgetLocked(images []state.Image) {
	ids := map[uint64]bool{}
	for _, image := range images {
		ids[image.MirrorID] = true
	}
	k.left = slices.DeleteFunc(k.left, func(image state.Image) bool { return ids[image.MirrorID] })
}
