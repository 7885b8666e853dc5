package history_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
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
// and times.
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
	for _, w := range withEnds(writes) {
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

// withEnds gives an end to the writes that no reply has ended: each had taken effect by
// the time that any writer was told of a later revision. Left open, they would double
// porcupine's search one by one.
func withEnds(writes []write) []write {
	writes = slices.Clone(writes)
	slices.SortStableFunc(writes, func(a, b write) int { return cmp.Compare(b.rev, a.rev) })
	told := time.Duration(math.MaxInt64)
	for i, w := range writes {
		if w.end == math.MaxInt64 && w.rev != 0 && told > w.start {
			writes[i].end = told
		}
		told = min(told, w.end)
	}
	return writes
}

func TestAWriteWithNoReplyEndsWithTheFirstReplyOfALaterRevision(t *testing.T) {
	const open = math.MaxInt64
	ends := map[revision]time.Duration{}
	for _, w := range withEnds([]write{
		{rev: 2, span: span{1, open}}, {rev: 3, span: span{1, 9}},
		{rev: 4, span: span{1, 7}}, {rev: 5, span: span{1, open}},
		{rev: 1, span: span{8, open}}, {rev: 0, span: span{1, open}},
	}) {
		ends[w.rev] = w.end
	}
	// 0 has no revision, 1 began after the reply to 4, and 5 is the last: they stay open.
	require.Equal(t, map[revision]time.Duration{0: open, 1: open, 2: 7, 3: 9, 4: 7, 5: open}, ends)
}

func (c *checker) draw(model porcupine.Model, ops []porcupine.Operation) (path string, err error) {
	f, err := os.CreateTemp(c.drawIn, "metacache-history-*.html")
	if err != nil {
		return "", err
	}
	_, info := porcupine.CheckOperationsVerbose(model, ops, patience)
	return f.Name(), errors.Join(porcupine.Visualize(model, info, f), f.Close())
}
