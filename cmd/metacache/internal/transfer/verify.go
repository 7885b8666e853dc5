package transfer

import (
	"context"
	"fmt"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

// A Mismatch counts the keys that are not as a plan has them.
type Mismatch struct {
	Keys  int64
	First string
}

func (m *Mismatch) add(key string) {
	if m.Keys == 0 {
		m.First = key
	}
	m.Keys++
}

// Verify reads the target again. It fails unless every key that was written, deleted or
// found equal is as the source has it.
func (p *Plan) Verify(ctx context.Context) error {
	p.progress.Phase("verifying", p.Writes()+p.Counts[Same])
	var m Mismatch
	for pair, err := range snapshot.Join(p.stepsOf(Same, Create, Overwrite, Delete), p.readTarget(ctx)) {
		if err != nil {
			return err
		}
		if pair.Left == nil {
			continue
		}
		p.progress.Advance(1)
		if !isDone(*pair.Left, pair.Right) {
			m.add(pair.Key)
		}
	}
	if m.Keys > 0 {
		return fmt.Errorf("verification failed: %d of the target's keys are not as the source has them, first %q. Is something else writing to it?", m.Keys, m.First)
	}
	return nil
}

// Drift compares the source's durable keys, as they are now, with those that were planned.
func (p *Plan) Drift(now snapshot.Entries) (m Mismatch, _ error) {
	p.progress.Phase("checking the source again", 0)
	for pair, err := range snapshot.Join(p.stepsOf(Same, Create, Overwrite, Differs), now) {
		if err != nil {
			return m, err
		}
		p.progress.Advance(1)
		if pair.Left == nil && !pair.Right.OnSession() || pair.Left != nil && !isDone(*pair.Left, pair.Right) {
			m.add(pair.Key)
		}
	}
	return m, nil
}
