package cache

import (
	"context"
	"fmt"
	"strings"

	"github.com/metacache/metacache/internal/state"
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

// Audit compares all that the cache holds with the store at the cache's revision:
// each key of a mirror's prefix, as Get, a scan and each index would give it, and
// each entry or known absence of a map. It decodes every value afresh, so it also
// finds one whose exported fields a reader has changed, and it calls each index's
// function again. It costs about as much as loading all of that again. The cache stays
// in use meanwhile.
//
// If anything differs, Audit logs and counts that, has the cache reload, and returns once
// reads are right again. An error means that it could not compare or, if it comes with a
// report, that the reload has not ended yet.
//
// A cache also audits itself, one small read in each staleness bound, and repairs what it
// finds in the same way. That audit compares versions and bytes, and no decoded values.
func (c *Cache) Audit(ctx context.Context) (AuditReport, error) {
	found, err := c.follower.Audit(ctx, state.Everything)
	if err != nil {
		err = fmt.Errorf("cache: audit: %w", err)
	}
	if found == nil {
		return AuditReport{}, err
	}
	report := AuditReport{Revision: found.Head.Revision, Checked: found.Checked, Mismatched: found.Mismatched}
	for _, d := range found.Differences {
		report.Differences = append(report.Differences, AuditDifference{strings.TrimPrefix(d.Prefix, c.prefix), d.Key, d.Problem})
	}
	return report, err
}

// WithoutBackgroundAudit keeps the cache from auditing itself; see [Cache.Audit]. It is for
// tests that count or hold the cache's reads of the store.
func WithoutBackgroundAudit() Option {
	return Option{func(cfg *config) error {
		cfg.noBackgroundAudit = true
		return nil
	}}
}
