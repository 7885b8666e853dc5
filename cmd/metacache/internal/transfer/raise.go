package transfer

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

const (
	// MaxGap is the most revisions that a copy uses up to raise the target's. Each is a write.
	MaxGap = 200_000
	// raisers is how many of those writes are in flight, so that they share the store's syncs.
	raisers = 64
)

// A Raise brings the target's revision above a floor. Fencing tokens are revisions, so
// otherwise the target would give out tokens that are lower than some from the source.
type Raise struct {
	From, Above store.Revision
	// Leaps says that it takes one step, and not a write for each revision.
	Leaps bool
}

// Needed reports whether the target is not above the floor yet.
func (r Raise) Needed() bool { return r.From <= r.Above }

// Feasible reports whether the floor can be passed in seconds.
func (r Raise) Feasible() bool { return r.Leaps || r.Above-r.From < MaxGap }

// PlanRaise says what it would take to bring the target above floor. It writes nothing.
func (p *Plan) PlanRaise(ctx context.Context, floor store.Revision) (r Raise, err error) {
	r = Raise{Above: floor, Leaps: p.target.Leap != nil}
	if p.target.Unmade != nil && r.Leaps { // to ask it would make its tables
		return r, nil
	}
	r.From, err = snapshot.Revision(ctx, p.target, p.cover)
	return r, err
}

// Raise carries out a feasible raise.
func (p *Plan) Raise(ctx context.Context, r Raise) error {
	from, err := snapshot.Revision(ctx, p.target, p.cover) // which makes PostgreSQL's tables
	switch {
	case err != nil || from > r.Above:
		return err
	case r.Leaps:
		err = p.target.Leap(ctx, r.Above+1)
	default:
		p.progress.Phase("raising the target's revision", int64(r.Above-from+1))
		err = p.churn(ctx, r.Above, int(min(r.Above-from+1, raisers)))
	}
	if err != nil {
		return fmt.Errorf("raising the target's revision: %w", err)
	}
	return nil
}

// churn rewrites scratch keys until the target is above floor.
func (p *Plan) churn(ctx context.Context, floor store.Revision, writers int) error {
	s, err := newScratch(ctx, p.target, scratchPrefixes(p.target.Limits().PathsUnder, p.cover)...)
	if err != nil {
		return err
	}
	defer s.close(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for n := range writers {
		group.Go(func() error {
			for {
				rev, err := s.put(ctx, n)
				if err != nil || rev > floor {
					return err
				}
				p.progress.Advance(1)
			}
		})
	}
	return group.Wait()
}
