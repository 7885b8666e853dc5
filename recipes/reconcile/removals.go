package reconcile

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

const (
	removalsPrefix = ".removed/" // under Config.Prefix; no escaped name has a slash
	movesKey       = "moves"
	// perBucket is how many removals each of the 256 buckets remembers.
	perBucket = 16
)

// removals is the servers' shared list of the incarnations that they last removed. In a
// copy of the store, nothing else tells a server that was down that one of its keys was
// dropped and created again.
type removals struct {
	cache  *cache.Cache
	prefix string
	mirror string                // the whole prefix of the keys
	stored *cache.Mirror[[]byte] // a mirror, so that checkpoints have it; nil until it is needed
}

// A bucket has the latest removals of the keys whose hashes start alike, oldest first.
type bucket struct {
	record.Header
	Removed []removal `json:"removed"`
}

type removal struct {
	Key     string         `json:"key"` // a hash
	Created cache.Revision `json:"created"`
	Moves   uint64         `json:"moves"` // says which store's revision Created is
}

// A moveCount is how often the data has moved to another store.
type moveCount struct {
	record.Header
	Moves uint64 `json:"moves"`
}

var (
	bucketCodec    = record.Codec[bucket]()
	moveCountCodec = record.Codec[moveCount]()
	errUnchanged   = errors.New("unchanged")
)

func (l *removals) open(ctx context.Context) (err error) {
	if l.stored == nil {
		l.stored, err = cache.NewMirror(ctx, l.cache, l.prefix, cache.Bytes())
	}
	return err
}

// hash returns what stands for key in the list, and the name of its bucket.
func (l *removals) hash(key string) (hash, bucket string) {
	sum := sha256.Sum256([]byte(l.mirror + key))
	return fmt.Sprintf("%x", sum[:8]), fmt.Sprintf("%x", sum[:1])
}

// add records that id is gone, unless another server has.
func (l *removals) add(ctx context.Context, id ID, moves uint64) error {
	hash, name := l.hash(id.Key)
	gone := removal{hash, id.Created, moves}
	return edit(ctx, l.stored, name, bucketCodec, func(b *bucket) bool {
		if slices.Contains(b.Removed, gone) {
			return false
		}
		b.Removed = append(b.Removed[max(0, len(b.Removed)-perBucket+1):], gone)
		return true
	})
}

// has reports whether id, which a server has had since the given move, is known to be gone:
// it was removed under that number, or its key lost an incarnation after a later move.
func (l *removals) has(ctx context.Context, id ID, moves uint64) (bool, error) {
	hash, name := l.hash(id.Key)
	b, err := load(ctx, l.stored, name, bucketCodec)
	return slices.ContainsFunc(b.Removed, func(gone removal) bool {
		return gone == removal{hash, id.Created, moves} || gone.Key == hash && gone.Moves > moves
	}), err
}

func (l *removals) moves(ctx context.Context) (uint64, error) {
	count, err := load(ctx, l.stored, movesKey, moveCountCodec)
	return count.Moves, err
}

// countMove raises the count of moves to n, unless another server has.
func (l *removals) countMove(ctx context.Context, n uint64) error {
	return edit(ctx, l.stored, movesKey, moveCountCodec, func(count *moveCount) bool {
		lower := count.Moves < n
		count.Moves = n
		return lower
	})
}

// load returns the record at key, which is zero if it is absent or broken. The list is
// only evidence, so damage to it costs a server one Accept at worst.
func load[T any](ctx context.Context, m *cache.Mirror[[]byte], key string, codec cache.Codec[T]) (v T, err error) {
	e, err := m.Get(ctx, key)
	if err == nil {
		v, _ = codec.Decode(key, e.Value())
	} else if errors.Is(err, cache.ErrNotFound) {
		err = nil
	}
	return v, err
}

// edit writes the record at key if change reports that it has changed it.
func edit[T any](ctx context.Context, m *cache.Mirror[[]byte], key string, codec cache.Codec[T], change func(*T) bool) error {
	_, err := m.Upsert(ctx, key, func(data []byte, _ bool) ([]byte, error) {
		v, _ := codec.Decode(key, data) // as in load
		changed := change(&v)
		if !changed {
			return nil, errUnchanged
		}
		return codec.Encode(key, v, nil)
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}
