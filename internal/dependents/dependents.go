// Package dependents lets a session end what depends on it, such as the recipes' terms
// and claims, before it frees their keys. [context.AfterFunc] alone cannot promise that,
// since nobody can wait for its goroutine.
package dependents

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// A Set holds the functions that end one context's dependents.
type Set struct {
	mu   sync.Mutex
	ends map[*func()]struct{}
}

type key struct{}

// Attach returns a context like ctx whose dependents go into s.
func (s *Set) Attach(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, s) }

// Add is [context.AfterFunc] for a context from [Set.Attach], and has [Set.End] call end
// too. So end may run more than once, and no call may return before its work is done.
func Add(ctx context.Context, end func()) (remove func()) {
	s, _ := ctx.Value(key{}).(*Set)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ends == nil {
		s.ends = map[*func()]struct{}{}
	}
	s.ends[&end] = struct{}{}
	stop := context.AfterFunc(ctx, end)
	return func() {
		stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ends, &end)
	}
}

// End returns once every dependent has ended. The context must have ended first.
func (s *Set) End() {
	s.mu.Lock()
	ends := slices.Collect(maps.Keys(s.ends))
	s.mu.Unlock()
	for _, end := range ends {
		(*end)()
	}
}
