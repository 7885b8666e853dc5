package race_test

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

func newMirror[T any](t testing.TB, c *cache.Cache, prefix string, codec cache.Codec[T], opts ...cache.CollectionOption) *cache.Mirror[T] {
	t.Helper()
	m, err := cache.NewMirror(deadline(t), c, prefix, codec, opts...)
	require.NoError(t, err)
	return m
}

// keys returns the keys of a scan that must not fail.
func keys[T any](scan iter.Seq2[*cache.Entry[T], error]) []string {
	var all []string
	for e, err := range scan {
		all = append(all, must(e, err).Key())
	}
	return all
}

// A subscriber is a subscription that a test reads one transaction at a time.
// Between calls it is as blocked as a slow handler.
type subscriber[T any] struct {
	next func() (cache.Event[T], error, bool)
}

func subscribe[T any](t testing.TB, watch func(context.Context) iter.Seq2[cache.Event[T], error]) subscriber[T] {
	next, stop := iter.Pull2(watch(deadline(t)))
	t.Cleanup(stop)
	return subscriber[T]{next}
}

func (s subscriber[T]) events() []cache.Event[T] {
	var events []cache.Event[T]
	for {
		ev, err, _ := s.next()
		if events = append(events, must(ev, err)); ev.Last {
			return events
		}
	}
}

// txn describes the next transaction's events, such as "created a".
func (s subscriber[T]) txn() []string {
	var lines []string
	for _, ev := range s.events() {
		line := ev.Kind.String()
		if ev.Key != "" {
			line += " " + ev.Key
		}
		lines = append(lines, line)
	}
	return lines
}

// A version is what is compared of a key. A broken value has only Modified.
type version struct {
	Value             string
	Created, Modified store.Revision
}

func versionOf(e *cache.Entry[string]) version { return version{e.Value(), e.Created(), e.Modified()} }

// fold applies a mirror's event to state, and fails if it does not follow.
func fold(state map[string]version, ev cache.Event[string]) error {
	held, present := state[ev.Key]
	switch {
	case ev.Kind == cache.Synced:
		return nil
	case ev.Kind == cache.Missed, present == (ev.Kind == cache.Created):
		return fmt.Errorf("%v %q, but the key is present: %t", ev.Kind, ev.Key, present)
	case ev.Old != nil && versionOf(ev.Old) != held, ev.Old == nil && held.Created != 0:
		return fmt.Errorf("%v %q does not start from %v", ev.Kind, ev.Key, held)
	case ev.Kind == cache.Deleted:
		delete(state, ev.Key)
	case ev.Err != nil:
		state[ev.Key] = version{Modified: ev.Err.(*cache.DecodeError).Modified} //nolint:errorlint // it is documented as bare
	case held.Created != 0 && held.Created != ev.New.Created():
		return fmt.Errorf("a new incarnation of %q came as an update", ev.Key)
	default:
		state[ev.Key] = versionOf(ev.New)
	}
	return nil
}
