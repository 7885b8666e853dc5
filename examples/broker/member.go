package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/ownership"
)

var errDuplicateID = errors.New("another broker is running with this id")

// register claims the broker's id. The session file says which keys are ours, so a
// broker that was killed takes over its own registration at once, and one with a
// copied id is refused.
func (b *broker) register(ctx context.Context) (err error) {
	b.registration, err = b.members.TryAcquire(ctx, cache.Escape(b.id), b.url)
	if errors.Is(err, ownership.ErrOwned) {
		return fmt.Errorf("%w: %w", errDuplicateID, err)
	}
	return err
}

// stayRegistered registers again whenever the registration is lost.
func (b *broker) stayRegistered(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.registration.Context().Done():
		}
		for err := b.registration.Err(); err != nil; err = b.register(ctx) {
			if errors.Is(err, errDuplicateID) || !b.retry(ctx, "not registered", err) {
				return err
			}
		}
	}
}
