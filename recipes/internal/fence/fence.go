// Package fence keeps fencing tokens from falling when the data moves to another store.
//
// A token is the revision that created a key on a session, and a copy leaves such keys
// behind. So one durable key, the mark, records about how far the revision had got: no
// token is more than margin above it. A store that holds a copy of the mark gives out no
// token until its revision has passed that.
package fence

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

// Key is the mark's key, relative to the cache's prefix.
const Key = ".fencing"

// margin is part of the stored format. The mark is renewed when half of it is used up.
const margin = 1000

type mark struct {
	record.Header
	Revision cache.Revision `json:"revision"`
	// Created is that of the mark's own key, in the store that Revision is of. It is zero
	// until the first write there has shown it.
	Created cache.Revision `json:"created"`
}

var markCodec = record.Codec[mark]()

// native reports whether m was written in the store that has it as e. A copy may give the key its
// old Created by chance, but writes it only once.
func (m mark) native(e *cache.Entry[[]byte]) bool {
	return m.Created == e.Created() && e.Modified() > max(e.Created(), m.Revision)
}

// A keeper is what one cache knows of the mark.
type keeper struct {
	marked   atomic.Pointer[cache.Revision] // nil until the store has passed the check
	renewing atomic.Int32
}

// Check returns nil if the tokens that c's store gives out from now on are above those of any
// store that it was copied from. Call it before the first token's key is created. It does I/O only the first
// time, and when the mark is due for renewal.
func Check(ctx context.Context, c *cache.Cache) error {
	k := cache.Attached[keeper](c)
	// Within the margin, one caller renews the mark and the rest need not wait for it.
	if k.within(c, margin/2) || k.within(c, margin) && k.renewing.Load() > 0 {
		return nil
	}
	k.renewing.Add(1)
	defer k.renewing.Add(-1)
	rev, err := renew(ctx, c)
	if err != nil && (errors.Is(err, errBehind) || ctx.Err() != nil || outage(err)) {
		return err
	}
	if err != nil { // such as a role that may write only the recipe's own prefix
		c.Logger().Warn("fencing tokens are not recorded", "key", Key, "cause", err)
		rev = c.Revision()
	}
	k.marked.Store(&rev)
	return nil
}

// Cover renews the mark, if that is due, after a token's key is created. If it fails, the next call
// makes up for it.
func Cover(ctx context.Context, c *cache.Cache) { _ = Check(ctx, c) }

func (k *keeper) within(c *cache.Cache, distance cache.Revision) bool {
	marked, now := k.marked.Load(), c.Revision()
	return marked != nil && *marked <= now && now <= *marked+distance
}

func outage(err error) bool {
	causes := []error{cache.ErrUnavailable, cache.ErrUnknownOutcome, cache.ErrStale, cache.ErrClosed}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

var errBehind = errors.New("fencing tokens would fall")

// renew brings the mark up to the store's revision, and returns the revision that it then has.
func renew(ctx context.Context, c *cache.Cache) (cache.Revision, error) {
	// The map is not kept: a cache that held the mark would take it for data of the program's.
	keys, err := cache.NewMap(c, "", cache.Bytes(), cache.WithOnlyKey(Key))
	if err != nil {
		return 0, err
	}
	defer keys.Close()
	for {
		var m mark
		guard := keys.IfAbsent(Key)
		e, err := keys.Get(ctx, Key)
		if err == nil {
			m, _ = markCodec.Decode(Key, e.Value()) // a broken mark says nothing, as the zero one does
			guard = cache.IfUnchanged(e)
		} else if !errors.Is(err, cache.ErrNotFound) {
			return 0, err
		}
		if e != nil && !m.native(e) && c.Revision() < m.Revision {
			err := c.Sync(ctx) // before a refusal
			if err != nil {
				return 0, err
			}
		}
		switch now := c.Revision(); {
		case e == nil:
		case m.native(e) && now <= m.Revision+margin/2:
			return m.Revision, nil
		case m.native(e), m.Revision == 0, now > m.Revision+margin:
			m.Revision, m.Created = now, e.Created()
		case now < m.Revision: // safeguard: lower-store-gives-no-token
			return 0, fmt.Errorf("%w: the store is at revision %d, and holds a copy of one that reached about %d. Raise its revision past that "+
				"with metacache copy --min-revision %d (see docs/moving.md), or, if nothing remembers the old tokens, delete the key %q",
				errBehind, now, m.Revision, m.Revision+margin, keys.StorePrefix()+Key)
		default: // it is within the margin, and each write takes it a step further
			m.Created = 0
		}
		data, err := markCodec.Encode(Key, m, nil)
		if err == nil {
			_, err = keys.Put(ctx, Key, data, guard)
		}
		if err != nil && !errors.Is(err, cache.ErrConflict) {
			return 0, err
		}
	}
}
