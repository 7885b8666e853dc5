package history_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store"
)

// Claims have a prefix of their own, and the truth has their keys whole. The owner of
// ownersPrefix+k writes its token to fencedPrefix+k, under its guard.
const (
	claimsPrefix = "/claims/"
	ownersPrefix = claimsPrefix + "owners/"
	fencedPrefix = claimsPrefix + "fenced/"
)

var claimKeys = []string{"p0", "p1"}

// A claimant is a node's registry. One worker at a time uses it.
type claimant struct {
	cache    *cache.Cache
	registry *ownership.Registry[string]
	fenced   *cache.Map[string]
	claims   map[string][]*ownership.Claim[string] // the last few on each key, ended or not
}

func startClaimant(ctx context.Context, t *testing.T, st store.Store) *claimant {
	c, err := cache.Open(ctx, st, claimsPrefix, cache.WithMaxStaleness(staleness))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	mirrorAnchor(ctx, t, c)
	cl := &claimant{cache: c, claims: map[string][]*ownership.Claim[string]{}}
	cl.registry, err = ownership.Open(ctx, c, "owners/", cache.String(), ownership.WithTTL(sessionTTL))
	require.NoError(t, err)
	cl.fenced, err = cache.NewMap(c, "fenced/", cache.String())
	require.NoError(t, err)
	return cl
}

// useClaims takes, uses, changes or gives up a claim. It also writes under claims that
// have ended, as a paused owner would, and deletes keys as an operator might.
func (w *worker) useClaims(ctx context.Context) {
	cl, key := w.node.claimant, claimKeys[w.rand.IntN(len(claimKeys))]
	mine := cl.claims[key]
	var err error
	switch choice := w.rand.IntN(12); {
	case len(mine) == 0 || choice < 3:
		var claim *ownership.Claim[string]
		if claim, err = cl.registry.TryAcquire(ctx, key, w.value()); err == nil {
			cl.claims[key] = append(mine[max(0, len(mine)-2):], claim)
		}
	case choice < 8:
		err = cl.write(ctx, key, mine[max(0, len(mine)-1-w.rand.IntN(2))])
	case choice < 9:
		err = mine[len(mine)-1].Put(ctx, w.value())
	case choice < 11:
		err = mine[len(mine)-1].Release(ctx)
	default:
		if _, err = cl.registry.Owners().Delete(ctx, key); errors.Is(err, cache.ErrNotFound) {
			err = nil
		}
	}
	w.excuseClaim(key, err)
}

// rehearseClaims passes a key from node to node, so that every run, however busy its
// machine, has new owners write and old ones try to.
func (r *run) rehearseClaims(ctx context.Context) {
	key := claimKeys[0]
	for _, n := range r.nodes {
		w, cl := r.hire(n), n.claimant
		for wrote := false; !wrote; {
			claim, err := cl.registry.Acquire(ctx, key, w.value())
			require.NoError(r.t, err)
			wrote = w.excuseClaim(key, cl.write(ctx, key, claim))
			if w.excuseClaim(key, claim.Release(ctx)) {
				w.excuseClaim(key, cl.write(ctx, key, claim))
			}
		}
	}
}

func (cl *claimant) write(ctx context.Context, key string, claim *ownership.Claim[string]) error {
	_, err := cl.fenced.Put(ctx, key, fmt.Sprint(claim.Token()), claim.Guard())
	return err
}

// excuseClaim accepts the errors that rivals and faults cause, and reports whether err is nil.
func (w *worker) excuseClaim(key string, err error) bool {
	if err != nil {
		allowed := []error{ownership.ErrOwned, ownership.ErrLost, cache.ErrSessionLost, cache.ErrUnknownOutcome}
		w.excuse("claims", "a call on "+key, err, append(allowed, outages...)...)
	}
	return err == nil
}

// checkClaims requires that guarded writes got through in token order, and each
// while its claim's key existed and had a session.
func (c *checker) checkClaims() {
	for fenced := range c.truth.changes {
		key, ok := strings.CutPrefix(fenced, fencedPrefix)
		if !ok {
			continue
		}
		for _, ch := range c.truth.between(fenced, c.base, c.truth.head) {
			token, last := tokenOf(ch), tokenOf(c.truth.at(fenced, ch.rev-1))
			switch owner := c.truth.at(ownersPrefix+key, ch.rev); {
			case token < last:
				c.report("claims", "at %d, token %d wrote to %s after token %d", ch.rev, token, key, last)
			case owner.created != token || owner.session == 0:
				c.report("claims", "at %d, token %d wrote to %s, whose claim was %+v", ch.rev, token, key, owner)
			case token > last && last != 0:
				c.tally["guarded write by a new owner"]++
			}
		}
	}
}

func tokenOf(ch change) revision {
	token, _ := strconv.ParseInt(ch.value, 10, 64) // zero for an absence
	return revision(token)
}

func TestCheckerJudgesClaims(t *testing.T) {
	// The claim with token 2 ends at revision 4, and the one with token 5 is unbound at 8.
	owners := []change{{2, version{"a", 2, 2, 7}}, {rev: 4}, {5, version{"b", 5, 5, 9}}, {8, version{"b", 5, 8, 0}}}
	wrote := func(rev revision, token string) change { return change{rev, version{token, 3, rev, 0}} }
	for problem, writes := range map[string][]change{
		"":                                 {wrote(3, "2"), wrote(6, "5"), wrote(7, "5")},
		"token 2 wrote to k after token 5": {wrote(3, "2"), wrote(6, "5"), wrote(7, "2")},
		"at 6, token 2 wrote to k, whose":  {wrote(3, "2"), wrote(6, "2")},
		"at 9, token 5 wrote to k, whose":  {wrote(6, "5"), wrote(9, "5")},
	} {
		c := newChecker()
		c.truth = truth{9, map[string][]change{ownersPrefix + "k": owners, fencedPrefix + "k": writes}}
		if found := c.check(&record{}); problem == "" {
			require.Empty(t, found)
		} else {
			requireOnly(t, "claims", found)
			require.Contains(t, found[0].detail, problem)
		}
	}
}
