package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

type quiet struct{}

func (quiet) Phase(string, int64) {}
func (quiet) Advance(int)         {}

// A pair is a source and a target. Plans reach the target through link.
type pair struct {
	t              *testing.T
	source, target store.Store
	link           *storetest.Faulty
}

func newPair(t *testing.T) pair {
	target := memory.New()
	return pair{t, memory.New(), target, storetest.Wrap(target)}
}

func (p pair) put(st store.Store, key, value string) {
	_, err := st.Commit(p.t.Context(), store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}})
	require.NoError(p.t, err)
}

func (p pair) dump(st store.Store) map[string]string {
	all := map[string]string{}
	for e, err := range snapshot.Read(p.t.Context(), st, snapshot.Prefix(""), 0) {
		require.NoError(p.t, err)
		all[e.Key] = string(e.Value)
	}
	return all
}

func (p pair) planTo(target store.Store) *Plan {
	s, err := snapshot.Of(p.t.Context(), p.source, snapshot.Prefix(""))
	require.NoError(p.t, err)
	plan, err := NewPlan(p.t.Context(), s, &connect.Store{Store: target}, Options{Overwrite: true, Delete: true}, quiet{})
	require.NoError(p.t, err)
	p.t.Cleanup(plan.Close)
	return plan
}

func (p pair) fillSource(keys int) {
	for i := range keys {
		p.put(p.source, fmt.Sprint("k", i), "v")
	}
}

func TestAWriteAfterThePlanIsNeverUndone(t *testing.T) {
	for _, key := range []string{"created", "overwritten", "deleted"} {
		p := newPair(t)
		p.put(p.source, "created", "source")
		p.put(p.source, "overwritten", "source")
		p.put(p.target, "overwritten", "target")
		p.put(p.target, "deleted", "target")
		plan := p.planTo(p.link)
		p.put(p.target, key, "another's")
		assert.ErrorContains(t, plan.Write(t.Context()), fmt.Sprintf("another writer changed %q", key))
		assert.Equal(t, "another's", p.dump(p.target)[key])
	}
}

func TestALostRequestOrAnswerIsMadeGoodOnce(t *testing.T) {
	for _, point := range []storetest.Point{storetest.BeforeCommit, storetest.AfterCommit} {
		p := newPair(t)
		p.fillSource(300)
		p.put(p.target, "extra", "")
		plan := p.planTo(p.link)
		p.link.Drop(point, nil)
		require.NoError(t, plan.Write(t.Context()))
		require.NoError(t, plan.Verify(t.Context()))
		assert.Equal(t, p.dump(p.source), p.dump(p.target))
		for e := range snapshot.Read(t.Context(), p.target, snapshot.Prefix(""), 0) {
			require.Equal(t, e.Created, e.Modified)
		}
	}
}

func TestACopyThatFailedGoesOnWhereItWas(t *testing.T) {
	p := newPair(t)
	p.fillSource(1000)
	var commits atomic.Int64
	crash := errors.New("crash")
	p.link.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeCommit && commits.Add(1) > inFlight+1 {
			return crash
		}
		return nil
	})
	require.ErrorIs(t, p.planTo(p.link).Write(t.Context()), crash)
	plan := p.planTo(p.target)
	assert.Positive(t, plan.Counts[Same])
	assert.Positive(t, plan.Counts[Create])
	require.NoError(t, plan.Write(t.Context()))
	assert.Equal(t, p.dump(p.source), p.dump(p.target))
}

// A boastful store claims higher limits than it has.
type boastful struct{ store.Store }

func (boastful) Limits() store.Limits { return store.Limits{MaxOps: 1000, MaxBytes: 1 << 20} }

func TestTransactionsShrinkToWhatTheServerTakes(t *testing.T) {
	p := newPair(t)
	p.fillSource(500)
	require.NoError(t, p.planTo(boastful{p.target}).Write(t.Context()))
	assert.Equal(t, p.dump(p.source), p.dump(p.target))
}

func TestChangesOnEitherSideAreNoticedAfterwards(t *testing.T) {
	p := newPair(t)
	p.fillSource(3)
	plan := p.planTo(p.link)
	require.NoError(t, plan.Write(t.Context()))
	p.put(p.target, "k1", "spoiled")
	assert.ErrorContains(t, plan.Verify(t.Context()), `first "k1"`)

	p.put(p.source, "k0", "v")
	p.put(p.source, "k2", "changed")
	p.put(p.source, "new", "")
	drift, err := plan.Drift(snapshot.Read(t.Context(), p.source, snapshot.Prefix(""), 0))
	require.NoError(t, err)
	assert.Equal(t, Mismatch{Keys: 2, First: "k2"}, drift)
}

func TestARaiseLeavesNoKey(t *testing.T) {
	p := newPair(t)
	plan := p.planTo(p.link)
	raise, err := plan.PlanRaise(t.Context(), 500)
	require.NoError(t, err)
	require.True(t, raise.Needed() && raise.Feasible())
	require.NoError(t, plan.Raise(t.Context(), raise))
	assert.Empty(t, p.dump(p.target))
	raise, err = plan.PlanRaise(t.Context(), 500)
	require.NoError(t, err)
	assert.False(t, raise.Needed())
	raise, err = plan.PlanRaise(t.Context(), 1<<32)
	require.NoError(t, err)
	assert.False(t, raise.Feasible())
}

func TestAStoreIsToldFromItself(t *testing.T) {
	p := newPair(t)
	assert.NoError(t, p.planTo(p.link).CheckApart(t.Context(), p.source, Namespaces{}))
	assert.ErrorIs(t, p.planTo(p.link).CheckApart(t.Context(), p.target, Namespaces{}), ErrSameStore)
	assert.Empty(t, p.dump(p.target))
}
