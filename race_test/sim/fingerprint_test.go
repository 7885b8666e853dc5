package sim_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/metacache/metacache/internal/state"
)

// fingerprint is equal for two worlds that have the same futures.
func (w *world) fingerprint() (sum [sha256.Size]byte) {
	b := sha256.New()
	fmt.Fprint(b, w.commits, w.accidents, w.compactions, w.reconnects, w.breaches, w.restarts, w.ticks, w.syncs, w.invalidations,
		w.down, w.heardStranger, w.tickEra, w.tickRevision, w.store, w.held(), w.state.Known(), w.checker.holdsOurs)
	if w.store.foreign {
		fmt.Fprint(b, w.ours)
	}
	if w.saved != nil {
		fmt.Fprint(b, w.saved.Revision, w.saved.keys, w.saved.verdict != nil)
	}
	w.follower.fingerprint(b)
	w.syncer.fingerprint(b)
	w.opener.fingerprint(b)
	for _, c := range w.clients {
		c.fingerprint(b)
	}
	b.Sum(sum[:0])
	return sum
}

func (h history) String() string {
	var b []byte
	for _, state := range h {
		for _, key := range keys {
			b = strconv.AppendInt(append(append(b, state[key].Value...), '/'), int64(state[key].Created), 10)
			b = append(b, ' ')
		}
	}
	return string(b)
}

func (s server) String() string { return fmt.Sprint(s.history, s.cluster, s.compacted) }

// held describes what the cache holds.
func (w *world) held() string {
	var b strings.Builder
	h := w.state.Head()
	fmt.Fprint(&b, h.Revision, h.Epoch, h.EntriesEpoch, h.Restored, h.Offline, h.Stale, h.Refusal != nil)
	for _, key := range keys {
		b.WriteString(describe(w.lazy.Peek(key)))
		if m := w.opener.mirror; m != nil {
			b.WriteString(describe(m.Peek(key)))
		}
	}
	return b.String()
}

func describe(e *state.Entry[string]) string {
	switch {
	case e == nil:
		return "unknown"
	case e.Absent():
		return "absent"
	}
	return fmt.Sprintf("%s (created %d, modified %d)", e.Value, e.Created, e.Modified)
}

// dump writes the fields of a value, unexported ones too, that can change what it does next.
// Errors only change what it says.
func dump(b io.Writer, v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[error]() || kind == reflect.Pointer:
	case kind == reflect.Interface && !v.IsNil():
		fmt.Fprint(b, v.Elem().Type().Name())
		dump(b, v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if !slices.Contains([]string{"now", "actions"}, v.Type().Field(i).Name) { // which last for one step
				dump(b, v.Field(i))
			}
		}
	default:
		fmt.Fprint(b, v, " ")
	}
}
