package core

import "github.com/metacache/metacache/store"

// A Mark is a point in the store's history.
type Mark struct {
	Epoch    Epoch
	Revision store.Revision
}

// Begin returns the latest point that the store is known to have reached. Call
// it before a linearizable request, and give the result to Observe.
func (s *State) Begin() Mark {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return Mark{s.Head().Epoch, s.high}
}

// Observe takes the revision at which the store answered a linearizable request
// and returns the epoch that the answer belongs to. An answer below what was
// known before the request began proves a restore, and starts a new epoch.
func (s *State) Observe(began Mark, answered store.Revision) Epoch {
	if answered < began.Revision {
		s.Lose(began.Epoch)
		return began.Epoch + 1
	}
	s.Mu.Lock()
	defer s.Mu.Unlock()
	if s.Head().Epoch == began.Epoch {
		s.high = max(s.high, answered)
	}
	return began.Epoch
}

// Lose ends an epoch whose history the store has lost, unless it has ended
// already. Nothing is applied or landed until the next reload.
func (s *State) Lose(epoch Epoch) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	if next := *s.Head(); next.Epoch == epoch {
		next.Epoch++
		next.Lost = true
		s.high = 0
		s.publishLocked(next)
	}
}
