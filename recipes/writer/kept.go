package writer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

// maxKept bounds the mirror, at some 400,000 writers.
const maxKept = 64 << 20

// A kept is a mirror of the writers that nothing reads. It is there for the cache's
// checkpoint, which holds only mirrors: a store that was rebuilt with the batches' writes
// and without their writers would take those batches again.
//
// It opens in the background, since a registry opens while the store is down too.
type kept struct {
	tried   chan struct{} // closed after the first attempt to open it
	stop    context.CancelFunc
	running sync.WaitGroup
	mirror  *cache.Mirror[[]byte] // nil unless it has opened; read once running is done
}

func keep(c *cache.Cache, prefix string) *kept {
	ctx, stop := context.WithCancel(context.Background())
	k := &kept{tried: make(chan struct{}), stop: stop}
	k.running.Go(func() {
		defer stop()
		for range c.WatchTransitions(ctx) { //nolint:revive // this ends when the cache closes
		}
	})
	k.running.Go(func() {
		defer stop()
		err := k.open(ctx, c, prefix)
		close(k.tried)
		pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
		for err != nil && !errors.Is(err, cache.ErrTooLarge) && pause.Wait(ctx) == nil {
			err = k.open(ctx, c, prefix)
		}
		if errors.Is(err, cache.ErrTooLarge) {
			c.Logger().Warn("writers are too many for the checkpoint", "cause", err)
		}
	})
	return k
}

func (k *kept) open(ctx context.Context, c *cache.Cache, prefix string) (err error) {
	k.mirror, err = cache.NewMirror(ctx, c, prefix, cache.Bytes(), cache.WithMirrorLimit(maxKept))
	return err
}

// await waits for the first attempt, so that even a brief process's checkpoint has its writes.
func (k *kept) await(ctx context.Context) {
	select {
	case <-k.tried:
	case <-ctx.Done():
	}
}

func (k *kept) close() error {
	k.stop()
	k.running.Wait()
	if k.mirror == nil {
		return nil
	}
	return k.mirror.Close()
}
