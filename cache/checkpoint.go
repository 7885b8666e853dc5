package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/persist"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// WithCheckpoint keeps the cache's contents in dir, and starts from them. A mirror then
// fetches only what has changed, and a map loads the keys that it held, in the
// background. Checkpoints are written in the background when something has changed,
// and by Close.
//
// dir is created if need be, and belongs to one cache at a time; [Open] fails if it
// cannot be used. A checkpoint that cannot be trusted or written is only logged, and
// shown by [Stats]. See docs/checkpoints.md.
func WithCheckpoint(dir string) Option {
	return Option{func(cfg *config) error {
		cfg.checkpointDir = dir
		if dir == "" {
			return errors.New("WithCheckpoint: the directory's name is empty")
		}
		return nil
	}}
}

// WithOfflineStart makes [Open] return a stale cache if the store has not answered
// within wait. A refusal, such as of permission, is an answer. The cache connects by
// itself, and then subscribers get the difference.
//
// Until then Get fails with [ErrStale], while Peek and snapshots answer from the
// checkpoint of [WithCheckpoint]. A mirror that the checkpoint does not cover fails to
// open with [ErrUnavailable]. Writes and sessions wait for the store, as in any outage.
//
// The checkpoint may be older than what the process saw before it stopped. Guards keep
// its writes safe.
func WithOfflineStart(wait time.Duration) Option {
	return Option{func(cfg *config) error {
		cfg.offlineAfter = &wait
		if wait < 0 {
			return fmt.Errorf("WithOfflineStart(%v): the value must not be negative", wait)
		}
		return nil
	}}
}

// Checkpoint writes a checkpoint now, and returns once it is on the disk. It has all
// that reads could see before the call. While the cache is offline there is nothing new
// to write. It fails unless the cache was opened [WithCheckpoint].
func (c *Cache) Checkpoint(ctx context.Context) error {
	if c.keeper == nil {
		return errors.New("cache: checkpoint: the cache was not opened WithCheckpoint")
	}
	if err := c.keeper.Write(ctx); err != nil {
		return fmt.Errorf("cache: %w", err)
	}
	return nil
}

// CheckpointStats describe a cache's checkpoint.
type CheckpointStats struct {
	// Revision is what an offline start would serve, and Written is when the file was
	// written. Both are zero if there is none. Written stays as it is while nothing changes.
	Revision store.Revision
	Written  time.Time
	// ReadErr says why a checkpoint was last found unusable, if one was, and where it was set aside.
	ReadErr error
	// WriteErr says why the last write failed, if it did.
	WriteErr error
	Errors   uint64 // how many there have been, of both kinds
}

// start reaches the store, or goes offline.
func (c *Cache) start(ctx context.Context) (err error) {
	if c.config.checkpointDir == "" {
		return c.follower.Start(ctx, nil)
	}
	if c.keeper, err = persist.Open(c.config.checkpointDir, c.prefix, c.state, c.follower, c.log.Logger); err != nil {
		return err
	}
	if err := c.follower.Start(ctx, c.keeper); err != nil {
		return err
	}
	c.keeper.Start()
	return nil
}

// openMirror opens a mirror, from the checkpoint if that has it.
func openMirror[T any](ctx context.Context, c *Cache, schema state.Schema[T], limit int64) (*state.Mirror[T], error) {
	if c.keeper == nil {
		return driver.OpenMirror(ctx, c.follower, schema, limit, nil)
	}
	seed, opened := c.keeper.Seed(schema.Range(), schema.Belongs())
	m, err := driver.OpenMirror(ctx, c.follower, schema, limit, seed)
	if err == nil {
		opened(m.ID())
	}
	return m, err
}

// keepWarm has the checkpoint remember a map's keys. It returns nil if they are not kept.
func keepWarm[T any](c *Cache, m *state.Map[T]) *persist.KeptMap {
	if c.keeper == nil {
		return nil
	}
	return c.keeper.AddMap(persist.Map{Prefix: m.Prefix(), Keys: m.Keys, Load: func(ctx context.Context, keys []string) error {
		_, err := load.Entries(ctx, c.loader, m, slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
			ok, _ := m.Contains(key)
			return !ok
		})...)
		return err
	}})
}
