package cmdlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/metacache/metacache/cache"
)

// A Machine gives a log its meaning: S is the state, C a command, and E an
// effect on the outside world. Every field is required. Its functions and codecs
// must be safe for concurrent use, and must not call the log.
type Machine[S, C, E any] struct {
	// Apply returns the state after cmd, and the effects that cmd calls for. The
	// first command gets the zero S. state is a private copy, which Apply may
	// change and return. An error, or a panic, rejects the command.
	//
	// Apply must be deterministic and do no I/O, since it runs any number of
	// times for a command, on every server. Make generated names from id.
	Apply func(state S, id ID, cmd C) (S, []E, error)

	// State encodes the state after every command, on every server. The next
	// command, readers and snapshots get only what it decodes from those bytes.
	State cache.Codec[S]
	// A command or an effect in JSON is [ErrUnreadable] if it sets a field that its
	// codec ignores, since a release that knows the field would act otherwise.
	Command cache.Codec[C]
	Effect  cache.Codec[E]

	// Namespace begins the name of every resource that the log may create or
	// delete. It ends in a separator, as "tables/" and "orders-" do, so that it
	// cannot reach a neighbour whose name is longer.
	Namespace string
	// Resource names what an effect acts on. The name must be Namespace and
	// more, with no "." or ".." between slashes or backslashes. Otherwise the
	// effect is refused with [ErrOutsideNamespace].
	Resource func(effect E) string
}

// The keys that a machine's codecs are given. They do not follow the store's,
// because a value is decoded in other places than it was encoded for.
const (
	stateName   = "state"
	commandName = "command"
	effectName  = "effect"
)

func (m *Machine[S, C, E]) validate() error {
	last, _ := utf8.DecodeLastRuneInString(m.Namespace)
	switch {
	case m.Apply == nil:
		return errors.New("the machine has no Apply")
	case m.State == nil || m.Command == nil || m.Effect == nil:
		return errors.New("the machine needs a State, a Command and an Effect codec")
	case m.Resource == nil:
		return errors.New("the machine has no Resource")
	case !unicode.IsPunct(last):
		return fmt.Errorf("the machine's Namespace, %q, must end in a separator such as / or -", m.Namespace)
	}
	return nil
}

// step applies a stored command to state, which it may ruin if it fails.
func (m *Machine[S, C, E]) step(state S, id ID, command []byte) (next S, effects []E, err error) {
	cmd, err := decodeWhole(m.Command, commandName, command)
	if err != nil {
		return next, nil, err
	}
	defer catch("Apply", &err)
	return m.Apply(state, id, cmd)
}

// ownEffect decodes an effect, and refuses one that the log has no right to.
func (m *Machine[S, C, E]) ownEffect(data []byte) (effect E, err error) {
	if effect, err = decodeWhole(m.Effect, effectName, data); err != nil {
		return effect, err
	}
	defer catch("Resource", &err)
	if name := m.Resource(effect); !within(m.Namespace, name) {
		return effect, fmt.Errorf("%w: %q is not within %q", ErrOutsideNamespace, name, m.Namespace)
	}
	return effect, nil
}

func within(namespace, name string) bool {
	rest, found := strings.CutPrefix(name, namespace)
	segments := strings.FieldsFunc(rest, func(r rune) bool { return r == '/' || r == '\\' })
	return found && len(segments) > 0 && !slices.Contains(segments, "..") && !slices.Contains(segments, ".")
}

// decode returns a value that shares nothing with data.
func decode[T any](codec cache.Codec[T], name string, data []byte) (v T, err error) {
	defer catch("a codec", &err)
	if v, err = codec.Decode(name, bytes.Clone(data)); err != nil {
		err = fmt.Errorf("decode the %s: %w", name, err)
	}
	return v, err
}

func encode[T any](codec cache.Codec[T], name string, v T, prev []byte) (data []byte, err error) {
	defer catch("a codec", &err)
	if data, err = codec.Encode(name, v, prev); err != nil {
		err = fmt.Errorf("encode the %s: %w", name, err)
	}
	return data, err
}

// catch, when deferred, turns a panic in a user's code into an error.
func catch(who string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s panicked: %v", who, p)
	}
}
