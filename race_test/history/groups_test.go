package history_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

const (
	// crowdSize is how many workers write at the same moment. All but two have to queue.
	crowdSize = 8
	// guardedByOther is the kind of a write of one key under a guard on another.
	guardedByOther = "Put if another is unchanged"
)

// hireCrowd returns a job in which several workers of a node each make a write with group commit.
func (r *run) hireCrowd(n *node) func(*worker, context.Context) {
	crowd := make([]*worker, crowdSize)
	for i := range crowd {
		crowd[i] = r.hire(n)
		crowd[i].grouped = true
	}
	return func(_ *worker, ctx context.Context) {
		var all sync.WaitGroup
		for _, w := range crowd {
			all.Go(func() {
				if w.rand.IntN(2) == 0 {
					w.writeCache(ctx)
				} else {
					w.putIfOtherUnchanged(ctx)
				}
			})
		}
		all.Wait()
	}
}

// putIfOtherUnchanged writes one of two keys, if the other is as the cache has it. Two such
// writes with the keys the other way round must never share a commit.
func (w *worker) putIfOtherUnchanged(ctx context.Context) {
	half, at := w.rand.IntN(2), w.rand.IntN(2)
	key, other, value := halves[half][at], halves[1-half][at], w.value()
	mirror := w.node.mirrorOf(other)
	e, _ := mirror.Peek(other) // nil if it is absent
	guard := mirror.IfAbsent(other)
	if e != nil {
		guard = cache.IfUnchanged(e)
	}
	err := w.attempt(guardedByOther, []part{{key: key, value: value}}, func() (revision, error) {
		return modified(w.node.grouped.Put(ctx, key, value, guard))
	})
	w.writes[len(w.writes)-1].reads = []sighting{{key: other, version: versionOf(e)}}
	if now, _ := mirror.Peek(other); errors.Is(err, cache.ErrConflict) && !w.guardVoided(err) && e != nil && versionOf(now) == versionOf(e) {
		w.violations = append(w.violations, violated("P7", "a write of %s failed under a guard that holds: %v", key, err))
	}
}

// transactOverRange lists a directory, and writes a key in it or elsewhere. meanwhile runs
// between the two, each time.
func (w *worker) transactOverRange(ctx context.Context, dir, key string, meanwhile func()) {
	col, parts := w.collection(dir), []part{{key: key, value: w.value()}}
	target := w.collection(key)
	var reads []sighting
	_ = w.attempt("Prefix", parts, func() (revision, error) { // the outcome is in the record
		return w.node.cache.Txn(ctx, func(tx *cache.Tx) error {
			found, err := col.In(tx).Prefix(dir)
			if err != nil {
				return err
			}
			reads, parts[0].keepsSession = nil, false
			for _, listed := range under(dir, keys) { // in order, as found must be
				s := sighting{key: listed}
				if len(found) > 0 && found[0].Key() == listed {
					s.version, found = versionOf(found[0]), found[1:]
					parts[0].keepsSession = parts[0].keepsSession || listed == key
				}
				reads = append(reads, s)
			}
			meanwhile()
			return target.In(tx).Put(key, parts[0].value)
		})
	})
	w.writes[len(w.writes)-1].reads = reads
}

func (w *worker) useRanges(ctx context.Context) {
	w.transactOverRange(ctx, directories[w.rand.IntN(len(directories))], w.key(), func() {})
}

// rehearseGroupsAndRanges makes writes share a commit, and creates and deletes a key in a
// range that a transaction has read.
func (r *run) rehearseGroupsAndRanges(ctx context.Context, director *worker) {
	n, dir := r.nodes[0], directories[0]
	crowd := r.hireCrowd(n)
	for range 20 {
		crowd(nil, ctx)
	}
	w, inRange := r.hire(n), under(dir, keys)[0]
	w.drop(ctx, dir, keys[0])
	for _, deletes := range []bool{false, true} {
		w.transactOverRange(ctx, dir, keys[0], sync.OnceFunc(func() { r.backend.change(director, inRange, deletes) }))
	}
}

// checkDependencies checks that what the applied writes had read still held at their
// commits, and that those which share a revision could have been made one after another.
func (c *checker) checkDependencies(writes []write) {
	byRevision := map[revision][]write{}
	for _, w := range writes {
		if w.outcome != applied {
			continue
		}
		byRevision[w.rev] = append(byRevision[w.rev], w)
		for _, s := range w.reads {
			if then := c.truth.at(s.key, w.rev-1).version; !s.agrees(then) {
				c.report("P7", "applied at %d, though %s had become %+v: %+v", w.rev, s.key, then, w)
			}
		}
	}
	for rev, group := range byRevision {
		if len(group) > 1 {
			c.tally["shared commit"]++
		}
		for len(group) > 1 {
			first := slices.IndexFunc(group, func(w write) bool { return !slices.ContainsFunc(group, w.overwritesReadOf) })
			if first < 0 {
				c.report("P7", "the writes at %d have no order in which each one's guards hold: %+v", rev, group)
				break
			}
			group = slices.Delete(group, first, first+1)
		}
	}
}

func (w write) overwritesReadOf(other write) bool {
	return w.client != other.client && slices.ContainsFunc(other.reads, func(s sighting) bool {
		return slices.ContainsFunc(w.parts, func(p part) bool { return p.key == s.key })
	})
}

func TestTheCheckerFindsAnOutdatedReadAndWritesThatHaveNoOrder(t *testing.T) {
	writes := func(client int, rev revision, key, ifAbsent string) write {
		return write{client: client, rev: rev, parts: []part{{key: key, value: "v"}}, reads: []sighting{{key: ifAbsent}}}
	}
	for want, history := range map[string][]write{
		"":                    {writes(0, 2, "a", "b"), writes(1, 2, "b", "c")},
		"have no order":       {writes(0, 2, "a", "b"), writes(1, 2, "b", "a")},
		"though a had become": {writes(0, 2, "a", "b"), writes(1, 3, "b", "a")},
	} {
		c := newChecker()
		for _, w := range history {
			c.truth.add(w.parts[0].key, change{w.rev, w.parts[0].result(version{}, w.rev)})
		}
		c.checkDependencies(history)
		if want == "" {
			require.Empty(t, c.found)
			continue
		}
		require.Len(t, c.found, 1)
		require.Contains(t, c.found[0].detail, want)
	}
}
