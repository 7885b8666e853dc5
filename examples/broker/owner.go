package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/ownership"
)

// ownPartitions keeps this broker the owner of its share of the partitions. When a
// broker's registration expires, its partitions fall to the others.
func (b *broker) ownPartitions(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	changed := make(chan struct{}, 1) // changes during a pass make one more pass
	group.Go(func() error {
		for _, err := range b.cache.Watch(ctx, b.partitions, b.members.Owners(), b.owners.Owners()) {
			if err != nil {
				return err
			}
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		return nil
	})
	group.Go(func() error {
		held := map[string]*ownership.Claim[string]{}
		for tick := time.Tick(b.ttl / 2); ; { // a failed pass may be followed by no change
			select {
			case <-changed:
			case <-tick:
			case <-ctx.Done():
				return ctx.Err()
			}
			if err := b.takeShare(ctx, held); err != nil && !errors.Is(err, cache.ErrStale) && ctx.Err() == nil {
				b.log.Warn("partitions have yet to change hands", "cause", err)
			}
		}
	})
	return group.Wait()
}

// takeShare releases the partitions that are no longer this broker's to own, and
// claims those that are, once their last owner has let go.
func (b *broker) takeShare(ctx context.Context, held map[string]*ownership.Claim[string]) error {
	share, err := b.share()
	if err != nil {
		return err
	}
	for key, claim := range held {
		if !share[key] || claim.Err() != nil {
			delete(held, key)
			if err := claim.Release(ctx); err != nil {
				return err // the registry goes on trying
			}
		}
	}
	for key := range share {
		if owner, err := b.owners.Owners().Peek(key); held[key] != nil || err == nil && owner.Value() != b.id {
			continue
		}
		if claim, err := b.owners.TryAcquire(ctx, key, b.id); err == nil {
			held[key] = claim
		} else if !errors.Is(err, ownership.ErrOwned) {
			return err
		}
	}
	return nil
}

// share returns the partitions that this broker should own. Each goes to the broker
// with the highest hash for it, so few move when a broker comes or goes.
func (b *broker) share() (map[string]bool, error) {
	var brokers []string
	for e, err := range b.members.Owners().All() {
		if err != nil {
			return nil, err
		}
		brokers = append(brokers, e.Key())
	}
	share, self := map[string]bool{}, cache.Escape(b.id)
	if !slices.Contains(brokers, self) {
		return share, nil
	}
	for e, err := range b.partitions.All() {
		if _, broken := errors.AsType[*cache.DecodeError](err); broken {
			continue
		} else if err != nil {
			return nil, err
		}
		hash := func(broker string) []byte { sum := sha256.Sum256([]byte(broker + "/" + e.Key())); return sum[:] }
		if slices.MaxFunc(brokers, func(x, y string) int { return slices.Compare(hash(x), hash(y)) }) == self {
			share[e.Key()] = true
		}
	}
	return share, nil
}

type ownerInfo struct {
	Broker string         `json:"broker"` // empty while the partition has no owner
	Token  cache.Revision `json:"token"`
}

func (b *broker) getOwner(r *request, _ none) (ownerInfo, error) {
	if _, err := b.getTable(r, none{}); err != nil {
		return ownerInfo{}, err
	}
	if _, err := b.partitions.Peek(r.partitionKey()); err != nil {
		return ownerInfo{}, r.noPartition(err)
	}
	e, err := b.owners.Owners().Peek(r.partitionKey())
	if errors.Is(err, cache.ErrNotFound) {
		return ownerInfo{}, nil
	} else if err != nil {
		return ownerInfo{}, err
	}
	return ownerInfo{e.Value(), e.Created()}, nil
}
