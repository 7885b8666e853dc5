package cmdlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
)

// catchUp replays what the cache has seen since the last call, and returns the
// furthest replica that it could reach before ctx ended, with the view that it read.
func (l *Log[S, C, E]) catchUp(ctx context.Context) (replica[S], cache.View[[]byte], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	view := l.keys.At(l.c.Snapshot()) // under the lock, so that the replica never goes back
	if l.life.Err() != nil {
		return l.replica, view, cache.ErrClosed
	}
	head, err := view.Get(headKey)
	if err != nil && !errors.Is(err, cache.ErrNotFound) {
		return l.replica, view, err
	}
	if head != nil && head == l.replayed {
		return l.replica, view, nil
	}
	l.replayed = nil
	if l.replica, err = l.advance(ctx, view, l.replica); err == nil {
		l.replayed = head
	}
	return l.replica, view, err
}

// advance takes r as far towards view's head as it can.
func (l *Log[S, C, E]) advance(ctx context.Context, view cache.View[[]byte], r replica[S]) (replica[S], error) {
	snap, err := get(view, snapshotCodec, snapshotKey)
	if err != nil {
		return r, err
	}
	// r's command is gone if a compaction has passed it or a restore has undone it.
	if _, gone := view.Get(r.at.key()); gone != nil && r.at != snap.position {
		loaded, err := l.loadSnapshot(view, snap)
		if err != nil {
			return r, err
		}
		r = loaded
	}
	commands, stopped := commandsAfter(view, r.at)
	if r, err = l.replay(ctx, r, commands); err != nil {
		return r, err
	} else if stopped != nil {
		return r, stopped
	}
	head, err := get(view, headCodec, headKey)
	if err == nil && head.position != r.at {
		err = unreadable(headKey, fmt.Errorf("it names command %v, but the last one is %v", head.ID, r.at.ID))
	}
	if err == nil {
		err = checkNoStrayEffects(view, r.at)
	}
	return r, err
}

// checkNoStrayEffects fails if there are effects of a command after last. An unfinished copy of
// the store has those: it may lack the record of which are done, and an append would fork the log.
func checkNoStrayEffects(view cache.View[[]byte], last position) error {
	for e, err := range view.Range(effectsKey(ID{seq: last.ID.seq + 1}), effectsPrefix+":") { // ':' follows the digits
		if err != nil {
			return err
		}
		return unreadable(e.Key(), errors.New("its command is missing: if the store is a copy, finish the copy"))
	}
	return nil
}

// commandsAfter returns the commands that follow at, up to any that is missing
// or broken.
func commandsAfter(view cache.View[[]byte], at position) ([]commandRecord, error) {
	var commands []commandRecord
	for e, err := range view.Range(at.key()+"\x00", logEnd) {
		if err != nil {
			return commands, err
		}
		cmd, err := parse(commandCodec, e)
		if err != nil {
			return commands, err
		}
		if cmd.ID.seq != at.ID.seq+1 || cmd.key() != e.Key() { // safeguard: replay-stops-at-a-gap
			return commands, unreadable(e.Key(), fmt.Errorf("command %d should come next", at.ID.seq+1))
		}
		commands, at = append(commands, cmd), cmd.position
	}
	return commands, nil
}

// replay takes r through commands, up to any that fails. It ignores their
// effects, which were stored when the commands were appended.
func (l *Log[S, C, E]) replay(ctx context.Context, r replica[S], commands []commandRecord) (replica[S], error) {
	for _, cmd := range commands {
		if err := ctx.Err(); err != nil {
			return r, err
		}
		next, _, err := l.apply(r, cmd.position, cmd.Command)
		if err != nil {
			return r, unreadable(cmd.key(), err)
		}
		r = next
	}
	return r, nil
}
