package storetest

import (
	"context"
	"slices"
	"sync"
)

// A Gate holds one call at a point, so that a test can order what happens
// around it. The first of Release and Fail decides the call's fate, and may
// come before the call does.
type Gate struct {
	point   Point
	match   func(Call) bool
	reached chan struct{}

	decide  sync.Once
	decided chan struct{}
	err     error // set before decided is closed
}

// Hold holds the next call that reaches point and satisfies match; nil matches
// any. match runs on the callers' goroutines. A held call also ends when its
// context does, or when its watcher is closed.
func (f *Faulty) Hold(point Point, match func(Call) bool) *Gate {
	g := &Gate{point: point, match: match, reached: make(chan struct{}), decided: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gates = append(slices.Clip(f.gates), g)
	return g
}

// Reached returns a channel that is closed when a call arrives at the gate.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Release lets the call go on.
func (g *Gate) Release() { g.Fail(nil) }

// Fail makes the call fail with err.
func (g *Gate) Fail(err error) {
	g.decide.Do(func() {
		g.err = err
		close(g.decided)
	})
}

func (g *Gate) matches(call Call) bool {
	return call.Point == g.point && (g.match == nil || g.match(call))
}

// claim takes g for the calling call, and reports false if another has it.
func (f *Faulty) claim(g *Gate) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.gates, g) {
		return false
	}
	f.gates = without(f.gates, g)
	return true
}

func (g *Gate) hold(ctx context.Context) error {
	close(g.reached)
	select {
	case <-g.decided:
		return g.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
