package history_test

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// A step is an operation on one key, together with its result: a condition
// that held, and perhaps a new value.
type step struct {
	kind string
	part
	writes bool
}

// register models one key that starts with a value.
func register(initial string) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			s := input.(step)
			ok := s.require.holds(state.(string))
			if s.writes {
				state = s.value
			}
			return ok, state
		},
		DescribeOperation: func(input, _ any) string {
			s := input.(step)
			if s.writes {
				return fmt.Sprintf("%s %s = %q %v", s.kind, s.key, s.value, s.require)
			}
			return fmt.Sprintf("%s %s, right %v", s.kind, s.key, s.require)
		},
	}
}

// checkLinearizable checks each key's writes and fresh reads, by their values
// and times alone.
func (c *checker) checkLinearizable(reads []read, writes []write) {
	byKey := map[string][]porcupine.Operation{}
	var end time.Duration
	for _, w := range writes {
		end = max(end, w.start)
	}
	for i := range reads {
		end = max(end, reads[i].start)
	}
	add := func(client int, at span, s step) {
		// Nothing begins after end, so stopping there changes only the drawing.
		op := porcupine.Operation{ClientId: client, Input: s, Call: int64(at.start), Return: int64(min(at.end, end+1))}
		byKey[s.key] = append(byKey[s.key], op)
		c.linearized++
	}
	for i := range reads {
		if rd := &reads[i]; rd.linearizable {
			for _, s := range rd.saw {
				add(rd.client, rd.span, step{rd.kind, part{key: s.key, require: condition{equals, s.value}}, false})
			}
		}
	}
	for _, w := range writes {
		for _, p := range w.parts {
			if w.outcome != applied {
				p.require = p.require.negated()
			}
			add(w.client, w.span, step{w.kind, p, w.outcome == applied && !p.keepsValue})
		}
	}
	for key, ops := range byKey {
		model := register(c.truth.at(key, c.base).value)
		if result := porcupine.CheckOperationsTimeout(model, ops, patience); result != porcupine.Ok {
			path, err := c.draw(model, ops)
			if err != nil {
				path = "no file: " + err.Error()
			}
			c.report("linearizability", "%s: porcupine says %s; drawn in %s", key, result, path)
			return
		}
	}
}

func (c *checker) draw(model porcupine.Model, ops []porcupine.Operation) (path string, err error) {
	f, err := os.CreateTemp(c.drawIn, "metacache-history-*.html")
	if err != nil {
		return "", err
	}
	_, info := porcupine.CheckOperationsVerbose(model, ops, patience)
	return f.Name(), errors.Join(porcupine.Visualize(model, info, f), f.Close())
}
