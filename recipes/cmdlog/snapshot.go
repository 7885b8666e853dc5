package cmdlog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/cache"
)

// maxPart keeps one part's write from delaying the store's other clients.
const maxPart = 256 << 10

const (
	// replayBudget bounds the bytes of state that replaying a segment passes
	// through the codec, since each command encodes and decodes all of the state.
	replayBudget = 8 << 20
	// minSegment keeps a very large state from being written for every command.
	minSegment = 8
)

// segmentLength returns after how many commands a state of size bytes is due
// for a snapshot.
func (cfg config) segmentLength(size int) uint64 {
	return min(cfg.snapshotEvery, uint64(max(minSegment, replayBudget/max(size, 1))))
}

// errSuperseded means that a snapshot's command has left the log, through a
// later snapshot or a restore.
var errSuperseded = errors.New("the snapshot is superseded")

// takeSnapshots writes a snapshot for each segment that this server seals. One
// that it gives up on is made good by the next, on whichever server.
func (l *Log[S, C, E]) takeSnapshots(ctx context.Context) {
	for {
		var r replica[S]
		select {
		case r = <-l.sealed:
		case <-l.life.Done():
			select {
			case r = <-l.sealed:
			default:
				return
			}
		}
		pause := newBackoff()
		for {
			err := l.writeSnapshot(ctx, r)
			if err == nil || errors.Is(err, errSuperseded) {
				break
			}
			l.report(l.wrap("snapshot", err))
			if !transient(err) || pause.Wait(l.life) != nil {
				break
			}
		}
	}
}

// writeSnapshot stores r in parts, which nothing reads until one transaction
// publishes them and deletes what they replace. It can be repeated.
func (l *Log[S, C, E]) writeSnapshot(ctx context.Context, r replica[S]) error {
	snap := snapshotRecord{position: r.at, SHA256: checksum(r.encoded)}
	for part := range slices.Chunk(r.encoded, max(1, min(maxPart, l.c.Limits().MaxBytes/2))) {
		err := l.whileWanted(ctx, r.at, func(tx *cache.Tx) error {
			return l.keys.In(tx).Put(partKey(r.at.ID, snap.Parts), part)
		})
		if err != nil {
			return err
		}
		snap.Parts++
	}
	return l.whileWanted(ctx, r.at, func(tx *cache.Tx) error {
		// A restore that takes any part takes the last, so depend on that one.
		if snap.Parts > 0 {
			if _, err := l.keys.In(tx).Get(partKey(snap.ID, snap.Parts-1)); err != nil {
				return err
			}
		}
		if err := put(l.keys.In(tx), snapshotCodec, snapshotKey, snap); err != nil {
			return err
		}
		return l.compact(tx, r.at)
	})
}

// whileWanted commits fn unless the snapshot at a position is superseded.
func (l *Log[S, C, E]) whileWanted(ctx context.Context, at position, fn func(*cache.Tx) error) error {
	_, err := l.c.Txn(ctx, func(tx *cache.Tx) error {
		keys := l.keys.In(tx)
		current, err := get(keys, snapshotCodec, snapshotKey)
		if err != nil {
			return err
		}
		cmd, err := get(keys, commandCodec, at.key())
		if err != nil {
			return err
		}
		if current.ID.seq >= at.ID.seq || cmd.position != at {
			return errSuperseded
		}
		return fn(tx)
	})
	return err
}

// compact deletes the segments up to at's, and the parts of earlier snapshots.
// If many snapshots in a row were abandoned, more may be due than a transaction
// holds. Then the oldest go first, and the rest with later snapshots.
func (l *Log[S, C, E]) compact(tx *cache.Tx, at position) error {
	view := l.keys.At(l.c.Snapshot())
	for prefix, end := range map[string]string{logPrefix: segmentName(at.Segment + 1), partsPrefix: at.ID.sortable()} {
		names, err := view.Children(prefix)
		if err != nil {
			return err
		}
		due, _ := slices.BinarySearch(names, end)
		for _, name := range l.deletable(view, prefix, names[:min(due, (l.c.Limits().MaxOps-1)/2)]) {
			if err := tx.DeletePrefix(l.prefix + prefix + name + "/"); err != nil {
				return err
			}
		}
	}
	return nil
}

// loadSnapshot returns the replica that snap holds, which is the zero one if
// there is no snapshot.
func (l *Log[S, C, E]) loadSnapshot(view cache.View[[]byte], snap snapshotRecord) (r replica[S], err error) {
	if snap.position == (position{}) {
		return r, nil
	}
	encoded, err := joinParts(view, snap)
	if err == nil {
		r, err = l.newReplica(snap.position, encoded)
	}
	if err != nil {
		return r, unreadable(snapshotKey, err)
	}
	return r, nil
}

func joinParts(view cache.View[[]byte], snap snapshotRecord) ([]byte, error) {
	var data []byte
	for n := range snap.Parts {
		e, err := view.Get(partKey(snap.ID, n))
		if err != nil {
			return nil, err
		}
		data = append(data, e.Value()...)
	}
	if checksum(data) != snap.SHA256 {
		return nil, errors.New("the parts do not match the checksum")
	}
	return data, nil
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
