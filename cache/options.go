package cache

import (
	"errors"
	"fmt"
	"time"
)

const (
	defaultMaxBytes     = 64 << 20
	defaultMaxStaleness = 10 * time.Second
)

type config struct {
	maxBytes     int64
	maxStaleness time.Duration
}

// An Option configures [Open].
type Option struct{ apply func(*config) error }

func newConfig(opts []Option) (config, error) {
	cfg := config{maxBytes: defaultMaxBytes, maxStaleness: defaultMaxStaleness}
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

func positive[N ~int64](option string, n N) error {
	if n <= 0 {
		return fmt.Errorf("%s(%v): the value must be positive", option, n)
	}
	return nil
}

type collectionConfig struct {
	filter func(key string) bool
}

// A CollectionOption configures a collection.
type CollectionOption struct{ apply func(*collectionConfig) error }

// WithKeyFilter limits a collection to the keys, relative to its prefix, that
// keep accepts. Other keys are never decoded, and naming one fails with
// [ErrOutsideCollection]. That lets collections of different types share a
// prefix. keep must always give the same answer for a key, and must not call
// the cache. With several filters, a key must pass them all.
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

type writeConfig struct {
	guards []Guard
}

// A WriteOption qualifies a write. Every [Guard] is one.
type WriteOption interface{ applyWrite(*writeConfig) error }

func newWriteConfig(opts []WriteOption) (writeConfig, error) {
	var cfg writeConfig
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
