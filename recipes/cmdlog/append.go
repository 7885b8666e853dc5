package cmdlog

import (
	"context"
	"errors"

	"github.com/metacache/metacache/cache"
)

// Append adds cmd, and the effects that it calls for, to the end of the log if
// all of guards hold. Once it returns, [Log.State] includes the command.
//
// Apply first judges cmd against exactly the state before it, and again if
// another command gets in first. If Apply rejects it, nothing is written and the
// error wraps Apply's. Nothing can be appended to a log that is [ErrUnreadable].
//
// After [cache.ErrUnknownOutcome] the command may be in the log, or may be yet,
// under the ID that is returned with the error. To settle that, append it again
// and have Apply reject a repeat, by the name that it creates or by a request id
// that the state remembers. At most one of the two is then ever in the log. After
// any other error the ID is zero and nothing was written.
func (l *Log[S, C, E]) Append(ctx context.Context, cmd C, guards ...cache.Guard) (ID, error) {
	id, err := l.append(ctx, cmd, guards)
	return id, l.wrap("append to", err)
}

func (l *Log[S, C, E]) append(ctx context.Context, cmd C, guards []cache.Guard) (ID, error) {
	command, err := encode(l.machine.Command, commandName, cmd, nil)
	if err != nil {
		return ID{}, err
	}
	opts := make([]cache.WriteOption, len(guards))
	for i, g := range guards {
		opts[i] = g
	}
	// The store would order this server's appends too, but by making them retry.
	if err := l.appending.take(ctx); err != nil {
		return ID{}, err
	}
	defer l.appending.release()

	var (
		next   replica[S]
		sealed bool
		staged bool
	)
	_, err = l.c.Txn(ctx, func(tx *cache.Tx) (err error) {
		next, sealed, err = l.stage(ctx, l.keys.In(tx), command)
		staged = err == nil
		return err
	}, opts...)
	switch {
	case staged && errors.Is(err, cache.ErrUnknownOutcome):
		return next.at.ID, err
	case err != nil:
		return ID{}, err
	case sealed:
		select {
		case <-l.sealed: // superseded
		default:
		}
		l.sealed <- next // has room, since only the holder of appending sends
	}
	return next.at.ID, nil
}

// stage judges a command and writes it to a transaction. It returns the replica
// after the command, and whether the command ends its segment.
func (l *Log[S, C, E]) stage(ctx context.Context, keys cache.TxCollection[[]byte], command []byte) (next replica[S], sealed bool, err error) {
	// Reading the head guards it. If the replay goes beyond it, the guard fails.
	head, err := get(keys, headCodec, headKey)
	if err != nil {
		return next, false, err
	}
	before, _, err := l.catchUp(ctx)
	if err != nil {
		return next, false, err
	}
	at := position{ID: before.at.ID.next(), Segment: before.at.Segment}
	if head.Sealed || at.Segment == 0 {
		at.Segment = at.ID.seq
	}
	next, effects, err := l.judge(before, at, command)
	if err != nil {
		return next, false, err
	}
	sealed = at.ID.seq-at.Segment+1 >= l.segmentLength(len(next.encoded))
	err = put(keys, headCodec, headKey, headRecord{position: at, Sealed: sealed})
	if err == nil {
		err = put(keys, commandCodec, at.key(), commandRecord{position: at, Command: command})
	}
	if err == nil && len(effects) > 0 {
		err = put(keys, effectsCodec, effectsKey(at.ID), effectsRecord{ID: at.ID, Effects: effects})
	}
	return next, sealed, err
}

// judge applies a command as a replay will, from its stored form. It also reads
// back the effects, so that nothing is stored that would stop the log.
func (l *Log[S, C, E]) judge(before replica[S], at position, command []byte) (replica[S], [][]byte, error) {
	next, effects, err := l.apply(before, at, command)
	if err != nil {
		return next, nil, err
	}
	encoded := make([][]byte, len(effects))
	for i, effect := range effects {
		if encoded[i], err = encode(l.machine.Effect, effectName, effect, nil); err != nil {
			return next, nil, err
		}
		if _, err := l.machine.ownEffect(encoded[i]); err != nil {
			return next, nil, err
		}
	}
	return next, encoded, nil
}
