package cache

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/metacache/metacache/internal/write"
)

const (
	defaultMaxBytes         = 64 << 20
	defaultMaxStaleness     = 10 * time.Second
	defaultSubscriberBuffer = 16 << 20
)

type config struct {
	maxBytes          int64
	maxStaleness      time.Duration
	subscriberBuffer  int64
	logger            *slog.Logger // nil for none
	checkpointDir     string
	offlineAfter      *time.Duration // nil to wait for the store
	noBackgroundAudit bool
}

// An Option configures [Open].
type Option struct{ apply func(*config) error }

func newConfig(opts []Option) (config, error) {
	cfg := config{maxBytes: defaultMaxBytes, maxStaleness: defaultMaxStaleness, subscriberBuffer: defaultSubscriberBuffer}
	for _, opt := range opts {
		if opt.apply != nil {
			if err := opt.apply(&cfg); err != nil {
				return cfg, err
			}
		}
	}
	return cfg, nil
}

// WithMaxBytes sets the budget that all of a cache's maps share. The default is
// 64 MiB. An entry counts as its key, twice its encoded value, the size of its
// Go type, and about 400 bytes of bookkeeping. A known absence counts too.
func WithMaxBytes(n int64) Option {
	return Option{func(cfg *config) error {
		cfg.maxBytes = n
		return positive("WithMaxBytes", n)
	}}
}

// WithMaxStaleness sets how long the cache may go without a confirmation from
// the store before Get fails with [ErrStale]. The default is 10 seconds. An
// idle cache asks for a confirmation four times in that period.
func WithMaxStaleness(d time.Duration) Option {
	return Option{func(cfg *config) error {
		cfg.maxStaleness = d
		return positive("WithMaxStaleness", d)
	}}
}

// WithSubscriberBuffer sets how many bytes of changes may wait for each
// subscriber before it counts as fallen behind. The default is 16 MiB. A change
// counts as twice its keys and values, old and new, and 2 KiB, and 2 KiB more for
// each of its index terms. A subscriber that has nothing waiting is given the next
// transaction, or the next few of a backlog, whatever their size.
func WithSubscriberBuffer(n int64) Option {
	return Option{func(cfg *config) error {
		cfg.subscriberBuffer = n
		return positive("WithSubscriberBuffer", n)
	}}
}

// WithLogger logs each [Transition], lost session, failed audit and failure of a checkpoint
// once, with its cause. By default nothing is logged. The logger has a goroutine of its
// own, which Close waits for; its handler may call anything else.
func WithLogger(log *slog.Logger) Option {
	return Option{func(cfg *config) error {
		cfg.logger = log
		if log == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		return nil
	}}
}

func positive[N ~int64](option string, n N) error {
	if n <= 0 {
		return fmt.Errorf("%s(%v): the value must be positive", option, n)
	}
	return nil
}

type collectionConfig struct {
	filter      func(key string) bool
	limit       int64
	onlyKey     string
	barePrefix  bool
	groupCommit bool
}

// A CollectionOption configures a collection.
type CollectionOption struct{ apply func(*collectionConfig) error }

// WithKeyFilter limits a collection to the keys, relative to its prefix, that
// keep accepts. Other keys are never decoded, and naming one fails with
// [ErrOutsideCollection]. That lets collections of different types share a
// prefix. keep must be safe for concurrent use, always give the same answer for
// a key, and not call the cache. With several filters, a key must pass them all.
func WithKeyFilter(keep func(key string) bool) CollectionOption {
	return CollectionOption{func(cfg *collectionConfig) error {
		if keep == nil {
			return errors.New("WithKeyFilter: the filter is nil")
		}
		if earlier := cfg.filter; earlier != nil {
			cfg.filter = func(key string) bool { return earlier(key) && keep(key) }
		} else {
			cfg.filter = keep
		}
		return nil
	}}
}

// WithBarePrefix lets a collection's prefix end in any character, for a layout that
// exists already, such as "assign/item#". The prefixes given to its scans may then too.
// Mind that "t1" also reaches "t10". A key in the store that equals the prefix is left
// out, since its relative key would be empty.
func WithBarePrefix() CollectionOption {
	return CollectionOption{func(cfg *collectionConfig) error {
		cfg.barePrefix = true
		return nil
	}}
}

// WithOnlyKey limits a collection to one key, relative to its prefix. Unlike a filter,
// it keeps a mirror from reading the keys beside it. Naming another key fails with
// [ErrOutsideCollection].
func WithOnlyKey(key string) CollectionOption {
	return CollectionOption{func(cfg *collectionConfig) error {
		switch {
		case key == "":
			return fmt.Errorf("WithOnlyKey: %w", errEmptyKey)
		case cfg.onlyKey != "" && cfg.onlyKey != key:
			return fmt.Errorf("WithOnlyKey is given both %q and %q", cfg.onlyKey, key)
		}
		cfg.onlyKey = key
		return nil
	}}
}

// WithMirrorLimit bounds the sum of a mirror's keys and encoded values. By default
// there is no bound. A mirror never shows only some of its keys: one that is over
// the limit fails to open with [ErrTooLarge], and one that outgrows it frees its
// memory and fails every read with that error from then on. It can still be
// scanned in the store, and written to: writes and transactions then read from the
// store. Close it and open another to read again.
func WithMirrorLimit(bytes int64) CollectionOption {
	return CollectionOption{func(cfg *collectionConfig) error {
		cfg.limit = bytes
		return positive("WithMirrorLimit", bytes)
	}}
}

// WithGroupCommit lets concurrent writes to a collection share commits, which is several
// times as fast when there are many. No write waits for company: those that are waiting for
// earlier commits go out as one transaction. Each caller gets its own outcome, as if it had
// written alone, though a lost reply leaves the outcome of the whole group unknown.
//
// Writes that share a commit have the same revision, and subscribers get them as one
// transaction. So [Entry.Created] and [Entry.Modified] of different keys can tie: do not use
// the option on keys that you order by those, as in a queue or an election. Commits are also
// shared with the cache's other collections that have it, but never with a [Cache.Txn]. The
// values of a caller's context, such as its trace, do not reach a commit that it shares.
func WithGroupCommit() CollectionOption {
	return CollectionOption{func(cfg *collectionConfig) error {
		cfg.groupCommit = true
		return nil
	}}
}

// A WriteOption qualifies a write. Every [Guard] is one, as are [WithSession]
// and [Replace].
type WriteOption interface {
	BulkOption
	applyWrite(*write.Options) error
}

func newWriteOptions(opts []WriteOption) (write.Options, error) {
	if len(opts) == 0 { // spares the allocation of cfg
		return write.Options{}, nil
	}
	var cfg write.Options
	for _, opt := range opts {
		if opt == nil {
			return cfg, errors.New("a write option is nil")
		}
		if err := opt.applyWrite(&cfg); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}

// Replace makes an edit store exactly what the codec makes of the new value, taking
// nothing over from the stored bytes. So it drops the fields that T does not know, and
// it rewrites a value that decoding has upgraded, even if the caller changed nothing.
// The key keeps its session, and the write is guarded as it would be otherwise. What
// the value itself holds is stored, as are the unknown fields inside a protobuf message.
//
// Given to a transaction or to [Bulk], it applies to every edit in it.
func Replace() WriteOption { return replaceOption{} }

type replaceOption struct{}

func (replaceOption) applyWrite(opts *write.Options) error {
	opts.Replace = true
	return nil
}
