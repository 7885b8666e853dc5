package jsoncodec

import (
	"fmt"
	"reflect"
)

// A choice is a place where the result can follow prev instead of fresh. It is
// an index into the planner's options, and zero stands for no choice.
type choice int

// A stake is what is lost if a choice has to be refused, the gravest first.
type stake int

const (
	// keepUnknown keeps a member that is in neither base nor fresh.
	keepUnknown stake = iota
	// keepEmptied keeps an object that fresh leaves out, for its unknown members.
	keepEmptied
	// keepUnwritten keeps what the type reads but does not write: a member under
	// a former name, or an element that it skips.
	keepUnwritten
	// keepForm keeps a spelling, an order, or the absence of a member.
	keepForm
)

type option struct {
	stake stake
	value *node // of the member, for keepUnknown
	at    place
}

// A doubt is a piece of prev that the result leaves out although the caller may
// not have removed it.
type doubt struct {
	value *node
	at    place
}

// err fails if the doubt holds unknown data.
func (d doubt) err() error {
	if d.at.probe == nil || !d.value.nested() {
		return nil
	}
	if name, found := d.at.probe.unknownIn(d.value); found {
		return fmt.Errorf("%w: %v holds the member %q, which the type does not know, and %v marshals it in a way that hides where it belongs after this edit",
			errMisplaced, d.at.path, name, d.at.probe.typ)
	}
	return nil
}

// A plan says how to write one value.
type plan struct {
	prev, fresh *node
	// verbatim writes prev's own bytes, if none of the choices from there up to
	// end is refused. Those are the choices in the parts.
	verbatim, end choice
	// merged writes the parts in prev's layout. Otherwise fresh is written.
	merged bool
	parts  []part // in fresh's order
	order  choice // writes the parts in prev's order
	doubts []doubt
}

// A part is a member or an element of a merged value.
type part struct {
	value             *plan
	rawName, prevName []byte
	stored            int    // its index in prev, or unpaired
	spelling          choice // writes prevName
	only, unless      choice // the part is written only with, or only without, these
	lost              *doubt // arises if only is refused
}

// asIs returns a plan that writes n.
func asIs(n *node) *plan { return &plan{fresh: n} }

// A planner decides what in prev belongs with what in fresh.
type planner struct {
	// thorough looks into unchanged values too, whose reading may depend on
	// what changed around them.
	thorough bool
	budget   *int // for probes

	options []option
	// emptied has one choice for all the objects that a type treats alike.
	emptied map[typedSite]choice
	// carried counts the pieces of prev so far that may hold unknown data.
	carried int
	moves   moves
}

type typedSite struct {
	typ  reflect.Type
	site site
}

func (p *planner) choose(o option) choice {
	p.options = append(p.options, o)
	return choice(len(p.options))
}

func (p *planner) form() choice { return p.choose(option{stake: keepForm}) }

func (p *planner) doubt(out *plan, value *node, at place) {
	if at.probe != nil && value.nested() {
		p.carried++
		out.doubts = append(out.doubts, doubt{value, at})
	}
}

// plan spells fresh as prev where it can. base is nil if the type left prev out
// when marshaling, as omitempty does.
func (p *planner) plan(prev, base, fresh *node, at place) *plan {
	out := &plan{prev: prev, fresh: fresh}
	if equal(base, fresh) && prev.raw != nil {
		if equal(prev, fresh) && prev.kind == scalar {
			return out
		}
		out.verbatim = p.form()
		defer func() { out.end = choice(len(p.options)) }()
		if equal(prev, fresh) {
			return out
		}
		if !p.thorough {
			p.carried += min(len(prev.items), 1)
			return out
		}
	}
	if prev.kind == scalar || string(fresh.raw) == "null" && !equal(base, fresh) {
		return out
	}
	at = at.enter(prev, p.budget)
	omitted := base == nil
	if omitted {
		base = written(at.old)
	}
	if base == nil || base.kind != fresh.kind && !prev.nested() || string(base.raw) == "null" {
		base = &node{kind: fresh.kind}
	}
	switch {
	case prev.kind != fresh.kind || base.kind != fresh.kind:
		p.doubt(out, prev, at)
	case fresh.kind == object:
		p.members(out, base, at, omitted)
	default:
		p.elements(out, base, at)
	}
	return out
}
