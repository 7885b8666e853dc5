package jsoncodec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// The search for the choices that break a merge decodes the whole value at
// each step, so it stops after this many steps or bytes, whichever is later.
// Probes have the same allowance.
const (
	searchSteps = 128
	searchBytes = 16 << 20
)

var (
	errMisplaced = errors.New("the edit could lose or misplace unknown data")
	errTangled   = errors.New("too many members of the stored JSON conflict with the new value to tell which to keep; overwrite it instead")
)

// rewrite merges fresh into prev. The result is fresh itself, or has satisfied
// sound, which reports whether a text decodes to the new value.
func rewrite(prev, base, fresh []byte, root place, sound func([]byte) bool) ([]byte, error) {
	size := len(prev) + len(fresh)
	s := search{sound: sound, steps: max(searchSteps, searchBytes/size)}
	budget := s.steps * size
	prevTree, baseTree, freshTree := parse(prev), parse(base), parse(fresh)
	for _, thorough := range []bool{false, true} {
		p := planner{thorough: thorough, budget: &budget, emptied: map[typedSite]choice{}}
		s.plan = p.plan(prevTree, baseTree, freshTree, root)
		s.plan.doubts = append(s.plan.doubts, p.moves.doubts()...)
		s.options, s.refused = p.options, make([]bool, 1+len(p.options))
		if s.try() {
			break
		}
	}
	if s.best == nil {
		if err := s.narrow(); err != nil {
			return nil, err
		}
	}
	if s.best == nil {
		return fresh, nil
	}
	for _, d := range s.best.doubts {
		if err := d.err(); err != nil {
			return nil, err
		}
	}
	before := prev[:len(prev)-len(bytes.TrimLeft(prev, whitespace))]
	return slices.Concat(before, s.best.out, prev[len(before)+len(prevTree.raw):]), nil
}

// A search looks for a sound merge that keeps as much of prev as it can.
type search struct {
	plan    *plan
	options []option
	sound   func([]byte) bool

	steps   int       // how many more merges it may try
	refused []bool    // by choice
	best    *renderer // the last merge that was sound
}

// try reports whether the merge is sound with the choices that are now allowed.
func (s *search) try() bool {
	s.steps--
	merged := render(s.plan, s.refused, false)
	if !s.sound(merged.out) {
		return false
	}
	// A member that looks unknown may be another spelling of an added one, and
	// be harmless only because the later wins. The opposite order exposes it.
	if reversed := render(s.plan, s.refused, true); !bytes.Equal(reversed.out, merged.out) && !s.sound(reversed.out) {
		return false
	}
	s.best = merged
	return true
}

// narrow refuses every choice, and then allows again those that it can. It
// leaves best nil if only fresh itself is sound.
func (s *search) narrow() error {
	var byStake [keepForm + 1][]choice
	for i, o := range s.options {
		if o.stake == keepUnknown && o.at.probe != nil && o.at.probe.reads(o.value) {
			o.stake = keepUnwritten
		}
		byStake[o.stake] = append(byStake[o.stake], choice(i+1))
		s.refused[i+1] = true
	}
	if !s.try() {
		if unknown := byStake[keepUnknown]; len(unknown) > 0 {
			return fmt.Errorf("%w: the type does not know %v, and does not read back a value that keeps it",
				errMisplaced, s.options[unknown[0]-1].at.path)
		}
		return nil
	}
	// An emptied object comes first, since choices inside it have no effect, and
	// so look harmless, while it is refused.
	for _, at := range []stake{keepEmptied, keepUnknown, keepUnwritten, keepForm} {
		s.steps = max(s.steps, 1) // a group with no conflict needs only one
		// Running out of steps may cost form, but must not cost data.
		if undecided := s.allow(byStake[at]); undecided != 0 && at <= keepEmptied {
			return fmt.Errorf("%v: %w", s.options[undecided-1].at.path, errTangled)
		}
	}
	return nil
}

// allow turns on those of the given choices that leave the merge sound, by
// bisection. It returns a choice that it lacked the steps to decide, or zero.
func (s *search) allow(group []choice) (undecided choice) {
	if len(group) == 0 {
		return 0
	}
	if s.steps <= 0 {
		return group[0]
	}
	s.refuse(group, false)
	if s.try() {
		return 0
	}
	s.refuse(group, true)
	half := len(group) / 2
	if half == 0 {
		return 0
	}
	if undecided := s.allow(group[:half]); undecided != 0 {
		return undecided
	}
	return s.allow(group[half:])
}

func (s *search) refuse(group []choice, refused bool) {
	for _, c := range group {
		s.refused[c] = refused
	}
}
