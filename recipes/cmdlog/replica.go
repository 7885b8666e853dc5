package cmdlog

import (
	"errors"

	"github.com/metacache/metacache/cache"
)

// A replica is the state after one command. It is immutable. The zero replica is
// that of an empty log.
type replica[S any] struct {
	at      position
	encoded []byte // all that the next command and a snapshot are made from
	state   S      // decoded from encoded, for readers only
}

// newReplica returns the replica whose state the codec reads from encoded.
func (l *Log[S, C, E]) newReplica(at position, encoded []byte) (r replica[S], err error) {
	r.at = at
	if len(encoded) > 0 { // a snapshot cannot tell nil from empty, so no replica may
		r.encoded = encoded
	}
	r.state, err = l.copyState(r)
	return r, err
}

// copyState returns a state that Apply may change.
func (l *Log[S, C, E]) copyState(r replica[S]) (S, error) {
	if r.at == (position{}) {
		var zero S
		return zero, nil
	}
	return decode(l.machine.State, stateName, r.encoded)
}

// apply returns the replica after a stored command, and the command's effects.
// Appends and replays both use it, one command at a time.
//
// Only bytes pass from one command to the next. It would be cheaper to hand the
// value that Apply returned straight to the next Apply, but that value may hold
// what the codec drops: two fields that share a map, an unexported field, an int
// in an interface. A server that replayed both commands together would then
// disagree with one that had encoded the state, or loaded a snapshot, in between.
func (l *Log[S, C, E]) apply(before replica[S], at position, command []byte) (next replica[S], effects []E, err error) {
	state, err := l.copyState(before)
	if err != nil {
		return next, nil, err
	}
	if state, effects, err = l.machine.step(state, at.ID, command); err != nil {
		return next, nil, err
	}
	encoded, err := encode(l.machine.State, stateName, state, before.encoded)
	// A stored command cannot be refused, and what the state's type lacks must not decide a
	// command's fate: replicas that began from different snapshots hold different such fields.
	if refusal, ok := errors.AsType[*cache.UnplacedError](err); ok {
		encoded, err = refusal.Without, nil
	}
	if err != nil {
		return next, nil, err
	}
	next, err = l.newReplica(at, encoded)
	return next, effects, err
}
