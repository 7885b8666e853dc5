package jsoncodec

import (
	"bytes"
	"errors"
	"slices"
)

// The search for the choices that break a merge decodes the whole value at
// each step, so it stops after this many steps or bytes, whichever is later.
const (
	searchSteps = 128
	searchBytes = 16 << 20
)

var errTangled = errors.New("too many members of the stored JSON conflict with the new value to tell which to keep; overwrite it instead")

// rewrite merges fresh into prev. The result is fresh itself, or has satisfied
// sound, which reports whether a text decodes to the new value.
func rewrite(prev, base, fresh []byte, sound func([]byte) bool) ([]byte, error) {
	s := search{
		prev:  parse(prev),
		base:  parse(base),
		fresh: parse(fresh),
		sound: sound,
		steps: max(searchSteps, searchBytes/(len(prev)+len(fresh))),
	}
	choices, ok := s.try()
	if !ok {
		s.allowed = make([]bool, len(choices))
		if _, ok := s.try(); !ok {
			return fresh, nil
		}
		// Running out of steps may cost form, but must not cost data.
		if !s.allow(indexes(choices, keepUnknown)) {
			return nil, errTangled
		}
		s.allow(indexes(choices, keepForm))
	}
	before := prev[:len(prev)-len(bytes.TrimLeft(prev, whitespace))]
	return slices.Concat(before, s.best, prev[len(before)+len(s.prev.raw):]), nil
}

// A search looks for a sound merge that keeps as much of prev as it can.
type search struct {
	prev, base, fresh *node
	sound             func([]byte) bool

	steps   int    // how many more merges it may try
	allowed []bool // as in merger
	best    []byte // the last merge that was sound
}

// try merges with the choices now allowed, and returns all that it met.
func (s *search) try() (choices []choice, ok bool) {
	s.steps--
	m := merger{allowed: s.allowed}
	merged := m.merge(s.prev, s.base, s.fresh)
	if !s.sound(merged) {
		return m.met, false
	}
	// A member that looks unknown may be another spelling of an added one, and
	// be harmless only because the later wins. The opposite order exposes it.
	reversed := (&merger{allowed: s.allowed, addedFirst: true}).merge(s.prev, s.base, s.fresh)
	if !bytes.Equal(reversed, merged) && !s.sound(reversed) {
		return m.met, false
	}
	s.best = merged
	return m.met, true
}

// allow turns on those of the given choices that leave the merge sound, by
// bisection. It reports whether it had the steps to decide them all.
func (s *search) allow(group []int) bool {
	if len(group) == 0 {
		return true
	}
	if s.steps <= 0 {
		return false
	}
	s.set(group, true)
	if _, ok := s.try(); ok {
		return true
	}
	s.set(group, false)
	half := len(group) / 2
	return half == 0 || s.allow(group[:half]) && s.allow(group[half:])
}

func (s *search) set(group []int, allowed bool) {
	for _, i := range group {
		s.allowed[i] = allowed
	}
}

func indexes(choices []choice, want choice) []int {
	var found []int
	for i, c := range choices {
		if c == want {
			found = append(found, i)
		}
	}
	return found
}
