package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/write"
)

// Bulk runs fn for each item, and commits what it wrote in as few transactions as
// [Cache.Limits] allow, several at a time. It returns nil once every item is committed
// and readable. The work as a whole is not atomic: see [BulkError].
//
// Each item is like one [Cache.Txn]: its writes are atomic, its reads become guards,
// and fn may run again, so it must have no other effect. fn runs for several items at
// once, on other goroutines, and so their misses share reads of the store. Items that
// touch the same key take effect in their order, and each sees the writes of those
// before it; if they share a transaction, those entries have no version yet. Other
// items take effect in any order, and so may an item that names a key only when it runs
// again. Maps do not keep the keys that are only written, unless their item keeps
// losing to other writers.
//
// An item fails alone if fn returns an error or panics, if a guard that fn gave to one
// of its calls fails, if it is too large for a transaction, or if the store refuses it,
// as for a key that it forbids. opts apply to every transaction. The work stops if a
// guard or session among them fails, if ctx ends, or if the store does not answer or
// refuses 16 items in a row. A transaction whose outcome is unknown is never sent again.
func Bulk[I any](ctx context.Context, c *Cache, items []I, fn func(tx *Tx, item I) error, opts ...BulkOption) error {
	cfg, err := newBulkConfig(opts)
	switch {
	case c == nil:
		err = errors.New("the cache is nil")
	case fn == nil:
		err = errNilFunc
	}
	if err != nil {
		return fmt.Errorf("cache: bulk: %w", err)
	}
	ctx, call := c.recorder.Begin(ctx, observe.Bulk, "bulk", "")
	outcomes, stopped := c.writer.Bulk(ctx, cfg.write, len(items), func(tx *write.Tx, i int) error { return fn(&Tx{c, tx}, items[i]) }, cfg.report)
	if slices.ContainsFunc(outcomes, func(err error) bool { return err != nil }) {
		err = newBulkError(ctx, outcomes, stopped)
	}
	call.End(err)
	return err
}

// A BulkOption qualifies a [Bulk]. Every [WriteOption] is one, as is [WithProgress].
type BulkOption interface{ applyBulk(*bulkConfig) error }

type bulkConfig struct {
	write    write.Options
	progress []progressOption
}

func (cfg bulkConfig) report(committed int) {
	for _, report := range cfg.progress {
		report(committed)
	}
}

func newBulkConfig(opts []BulkOption) (bulkConfig, error) {
	var cfg bulkConfig
	for _, opt := range opts {
		if opt == nil {
			return cfg, errors.New("an option is nil")
		}
		if err := opt.applyBulk(&cfg); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}

func (g Guard) applyBulk(cfg *bulkConfig) error         { return g.applyWrite(&cfg.write) }
func (o sessionOption) applyBulk(cfg *bulkConfig) error { return o.applyWrite(&cfg.write) }
func (o replaceOption) applyBulk(cfg *bulkConfig) error { return o.applyWrite(&cfg.write) }

// WithProgress makes [Bulk] call report, on the caller's goroutine, each time that more
// items are committed, with their number so far.
func WithProgress(report func(committed int)) BulkOption { return progressOption(report) }

type progressOption func(committed int)

func (report progressOption) applyBulk(cfg *bulkConfig) error {
	if report == nil {
		return errors.New("WithProgress: the function is nil")
	}
	cfg.progress = append(cfg.progress, report)
	return nil
}

// A BulkError says what became of each item of a [Bulk] that did not commit them all.
// It matches the errors of its items, but unlike those of other writes it does not
// mean that nothing was written. After any other error from Bulk, nothing was.
type BulkError struct {
	// Items has an element for each item, in order. It is nil if the item was
	// committed, and matches [ErrUnknownOutcome] if it may have been, or may be yet.
	// After any other error nothing of the item was written. An error that the
	// function returned is here as it is.
	Items []error
}

// newBulkError takes the results of write.Writer.Bulk.
func newBulkError(ctx context.Context, outcomes []error, stopped error) *BulkError {
	if errors.Is(stopped, ErrUnknownOutcome) { // which the items that were not sent must not match
		stopped = cmp.Or(ctx.Err(), errors.New("the outcome of an earlier transaction is unknown"))
	}
	notReached := fmt.Errorf("%w: %w", write.ErrStopped, exported(stopped))
	for i, err := range outcomes {
		outcomes[i] = exported(err)
		if errors.Is(err, write.ErrStopped) {
			outcomes[i] = notReached
		}
	}
	return &BulkError{Items: outcomes}
}

func (e *BulkError) Error() string {
	var committed, unknown int
	named := -1 // the first item that failed, if possible for a reason of its own
	for i, err := range e.Items {
		switch {
		case err == nil:
			committed++
			continue
		case errors.Is(err, ErrUnknownOutcome):
			unknown++
		}
		if named < 0 || errors.Is(e.Items[named], write.ErrStopped) && !errors.Is(err, write.ErrStopped) {
			named = i
		}
	}
	msg := fmt.Sprintf("cache: bulk: of %d items, %d are committed, %d are not, and %d are unknown",
		len(e.Items), committed, len(e.Items)-committed-unknown, unknown)
	if named >= 0 {
		msg += fmt.Sprintf(": item %d: %v", named, e.Items[named])
	}
	return msg
}

// Unwrap returns the items' errors. If any item is committed, or may be, it leaves out
// those that match [ErrUnavailable], which would invite a retry of the whole.
func (e *BulkError) Unwrap() []error {
	written := slices.ContainsFunc(e.Items, func(err error) bool { return err == nil || errors.Is(err, ErrUnknownOutcome) })
	return slices.DeleteFunc(slices.Clone(e.Items), func(err error) bool {
		return err == nil || written && errors.Is(err, ErrUnavailable)
	})
}
