package cmdlog

import (
	"errors"
	"fmt"
)

// An Option configures [Open].
type Option struct {
	apply func(*config) error
}

type config struct {
	snapshotEvery uint64
	report        func(error)
}

// WithSnapshotEvery sets the most commands that come between snapshots. The
// default is 1000. A large state gets them sooner, to keep replay short: one of
// 1 MiB, every 8 commands. Servers that share a log need not agree on n.
func WithSnapshotEvery(n int) Option {
	return Option{func(cfg *config) error {
		if n < 1 {
			return fmt.Errorf("WithSnapshotEvery: %d is not positive", n)
		}
		cfg.snapshotEvery = uint64(n)
		return nil
	}}
}

// WithErrorHandler has fn told of the failures that no call returns: those of a
// snapshot, and those that [Log.Execute] retries. fn must be safe for concurrent
// use, and must not block or close the log.
func WithErrorHandler(fn func(error)) Option {
	return Option{func(cfg *config) error {
		if fn == nil {
			return errors.New("WithErrorHandler: the function is nil")
		}
		cfg.report = fn
		return nil
	}}
}

func newConfig(opts []Option) (config, error) {
	cfg := config{snapshotEvery: 1000, report: func(error) {}}
	for _, opt := range opts {
		if opt.apply == nil {
			return cfg, errors.New("an option is the zero Option")
		}
		if err := opt.apply(&cfg); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}
