package storetest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/metacache/metacache/store"
)

var modelChecks = []check{
	{"Model/Seed1", func(s *suite) { compareWithModel(s, 1) }},
	{"Model/Seed2", func(s *suite) { compareWithModel(s, 2) }},
}

// modelNames are few, so that operations collide, and are prefixes of each other.
var modelNames = []string{"a", "a/", "a/1", "a/1/x", "a/2", "a0", "b", "b/1"}

// modelPaths are for a store whose keys are paths. Only a prefix may end in a slash.
var modelPaths = []string{"a", "a/1", "a/1/x", "a/1/x/y", "a/2", "a0", "b", "b/1"}

// A state is what the store should hold at a revision.
type state struct {
	rev store.Revision
	kvs map[string]store.KeyValue
}

func (st state) in(r store.Range) []store.KeyValue {
	return within(byKey(slices.Collect(maps.Values(st.kvs))), r)
}

func (st state) meets(g store.Guard) bool {
	if g.Condition == store.NoneNewer {
		return !slices.ContainsFunc(st.in(g.Range()), func(kv store.KeyValue) bool { return kv.Modified > g.Revision })
	}
	return g.Holds(st.kvs[g.Key])
}

// A model is the simplest store: a copy of everything for each revision.
type model struct {
	*suite
	rand    *rand.Rand
	states  []state // oldest first; none is compacted
	watched store.Range
	feed    *feed
	leases  []store.LeaseID
}

func compareWithModel(s *suite, seed uint64) {
	m := &model{suite: s, rand: rand.New(rand.NewPCG(seed, 0)), watched: s.prefix("a/")}
	m.leases = []store.LeaseID{s.grant(s.longTTL()).ID, s.grant(s.longTTL()).ID}
	m.feed = s.watch(m.watched)
	m.states = []state{{rev: m.feed.last, kvs: map[string]store.KeyValue{}}}
	for step := range 150 {
		switch n := m.rand.IntN(25); {
		case n == 0:
			m.stepCompact()
		case n < 9:
			m.stepRead()
		default:
			m.stepCommit(m.randomTxn(strconv.Itoa(step)))
		}
	}
	s.holds(m.now().in(s.prefix(""))...)
}

func (m *model) now() state { return m.states[len(m.states)-1] }

func (m *model) randomKey() string {
	names := modelNames
	if m.paths() {
		names = modelPaths
	}
	return m.root + names[m.rand.IntN(len(names))]
}

func (m *model) randomRange() store.Range {
	r := store.Range{Key: m.randomKey(), Prefix: m.rand.IntN(3) == 0}
	if m.paths() && r.Prefix && m.rand.IntN(2) == 0 {
		r.Key += "/"
	}
	return r
}

// breaksTree reports whether txn would delete or create a key above one that it leaves.
func (m *model) breaksTree(txn store.Txn) bool {
	left := state{kvs: maps.Clone(m.now().kvs)}
	var changed []string
	for _, r := range txn.Deletes {
		for _, kv := range left.in(r) {
			delete(left.kvs, kv.Key)
			changed = append(changed, kv.Key)
		}
	}
	for _, p := range txn.Puts {
		if _, exists := left.kvs[p.Key]; !exists {
			changed = append(changed, p.Key)
		}
	}
	return slices.ContainsFunc(changed, func(key string) bool { return len(left.in(store.Range{Key: key + "/", Prefix: true})) > 0 })
}

// randomLease returns a lease, or none, for a put of key.
func (m *model) randomLease(key string) store.LeaseID {
	if !m.limits.LocalLeases {
		return []store.LeaseID{0, m.leases[0], m.leases[0], m.leases[1]}[m.rand.IntN(4)]
	}
	if slices.Contains([]string{"a/2", "a0", "b/1"}, key[len(m.root):]) { // which never have children
		return m.leases[0]
	}
	return 0
}

func (m *model) randomTxn(value string) store.Txn {
	txn := store.Txn{Describe: []string{m.randomKey()}}
	for range m.rand.IntN(5) - 2 {
		key := m.randomKey()
		kv := m.now().kvs[key]
		g := store.Guard{
			Key:       key,
			Condition: store.Absent + store.Condition(m.rand.IntN(5)),
			Revision:  max(1, []store.Revision{kv.Created, kv.Modified}[m.rand.IntN(2)]),
		}
		if g.Condition == store.HeldBy {
			g.Lease = m.leases[m.rand.IntN(4)/3]
		}
		txn.Guards = append(txn.Guards, g)
	}
	if !m.limits.NoRangeGuards && m.rand.IntN(5) == 0 {
		recent := m.states[max(0, len(m.states)-1-m.rand.IntN(4))]
		txn.Guards = append(txn.Guards, store.Guard{Key: m.randomKey(), Condition: store.NoneNewer, Revision: recent.rev})
	}
	for range m.rand.IntN(4) - 1 {
		txn.Deletes = append(txn.Deletes, m.randomRange())
	}
	for range m.rand.IntN(4) {
		more := txn
		key := m.randomKey()
		more.Puts = append(more.Puts, store.Put{Key: key, Value: []byte(value), Lease: m.randomLease(key)})
		if more.Validate(m.st.Limits()) == nil {
			txn = more
		}
	}
	return txn
}

func (m *model) stepCommit(txn store.Txn) {
	old := m.now()
	var failed []int
	for i, g := range txn.Guards {
		if !old.meets(g) {
			failed = append(failed, i)
		}
	}
	if failed != nil {
		m.conflicts(txn, failed...)
		return
	}
	if m.paths() && m.breaksTree(txn) {
		m.commitUnless(true, txn, "")
		return
	}

	res := m.commit(txn)
	next := state{rev: res.Revision, kvs: maps.Clone(old.kvs)}
	var changes []store.KeyValue
	for _, r := range txn.Deletes {
		for _, kv := range next.in(r) {
			delete(next.kvs, kv.Key)
			changes = append(changes, store.KeyValue{Key: kv.Key, Modified: next.rev})
		}
	}
	equal(m.suite, "keys deleted", res.Deleted, int64(len(changes)))
	for _, p := range txn.Puts {
		kv := store.KeyValue{Key: p.Key, Value: p.Value, Created: next.rev, Modified: next.rev, Lease: p.Lease}
		if prev, ok := old.kvs[p.Key]; ok {
			kv.Created = prev.Created
		}
		next.kvs[p.Key] = kv
		changes = append(changes, kv)
	}
	m.sameDescriptions(res.Described, next.kvs[txn.Describe[0]])
	if next.rev < old.rev || next.rev == old.rev && len(changes) > 0 {
		m.Fatalf("a commit of %d changes has revision %d, after %d", len(changes), next.rev, old.rev)
	}
	if len(changes) > 0 {
		m.states = append(m.states, state{rev: m.readable(txn, next.rev), kvs: next.kvs})
	}
	if events := within(byKey(changes), m.watched); len(events) > 0 {
		m.feed.expect(next.rev, events...)
	}
}

// readable returns a revision at which the state that txn made at rev can be read. A
// commit that goes by a lease's own connection reaches the store as another's would, so
// a store that merges commits may have that state only as of a later revision.
func (m *model) readable(txn store.Txn, rev store.Revision) store.Revision {
	leased := slices.ContainsFunc(txn.Puts, func(p store.Put) bool { return p.Lease != 0 })
	if leased && m.limits.LocalLeases && m.limits.MergesCommits {
		return m.revision()
	}
	return rev
}

func (m *model) stepRead() {
	st, rev := m.now(), store.Revision(0)
	if m.rand.IntN(2) == 0 {
		st = m.states[m.rand.IntN(len(m.states))]
		rev = st.rev
	}
	var ranges []store.Range
	var want []store.KeyValue
	for range 1 + m.rand.IntN(3) {
		r := m.randomRange()
		ranges, want = append(ranges, r), append(want, st.in(r)...)
	}
	m.same("read", m.readAt(rev, ranges...).KVs, want...)
}

func (m *model) stepCompact() {
	if len(m.states) == 1 {
		return
	}
	m.feed.Want(m.now().rev)
	m.feed.quietUntil(m.now().rev)
	lost := m.states[0].rev
	m.states = m.states[1+m.rand.IntN(len(m.states)-1):]
	m.compact(m.states[0].rev)
	_, err := m.tryRead(m.ctx, store.ReadRequest{Ranges: []store.Range{m.randomRange()}, Revision: lost}, nil)
	m.fails("Read before the compaction", err, store.ErrCompacted)
}
