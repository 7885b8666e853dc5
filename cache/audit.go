package cache

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/store"
)

// An AuditReport is what [Cache.Audit] found.
type AuditReport struct {
	Revision   store.Revision // at which the cache and the store were compared
	Checked    int            // keys, counted once for each collection
	Mismatched int            // those on which the two disagree
	// Differences has the first 100 of them, by collection and key.
	Differences []AuditDifference
}

// An AuditDifference is a key on which the cache and the store disagree.
type AuditDifference struct {
	Prefix  string // the collection's, relative to the cache's
	Key     string // relative to the collection
	Problem string // for people to read; it quotes no value
}

const (
	maxDifferences = 100
	auditTries     = 3
)

// Audit compares all that the cache holds with the store at the cache's revision:
// each key of a mirror's prefix, as Get, a scan and each index would give it, and
// each entry or known absence of a map. It decodes every value afresh, so it also
// finds one whose exported fields a reader has changed, and it calls each index's
// function again. An error means that it could not compare, never that they differ.
//
// It costs about as much as loading all of that again. The cache stays in use
// meanwhile, and Audit repairs nothing.
func (c *Cache) Audit(ctx context.Context) (AuditReport, error) {
	for try := 1; ; try++ {
		report, err := c.audit(ctx)
		if err == nil {
			return report, nil
		}
		// The store no longer has the cache's revision, or has another by its number.
		if try < auditTries && (errors.Is(err, ErrCompacted) || errors.Is(err, ErrRestored) || errors.Is(err, store.ErrFutureRevision)) {
			err = c.follower.Sync(ctx)
			if err == nil {
				continue
			}
		}
		if c.life.Err() != nil {
			err = ErrClosed
		}
		return AuditReport{}, fmt.Errorf("cache: audit: %w", err)
	}
}

func (c *Cache) audit(ctx context.Context) (AuditReport, error) {
	ctx, cancel := c.follower.Bind(ctx)
	defer cancel()
	var report AuditReport
	var err error
	report.Revision, report.Checked, err = c.state.Audit(c.follower.Reader(ctx), func(prefix, key, problem string) {
		report.Mismatched++
		if report.Mismatched <= maxDifferences {
			report.Differences = append(report.Differences, AuditDifference{strings.TrimPrefix(prefix, c.prefix), key, problem})
		}
	})
	return report, err
}
