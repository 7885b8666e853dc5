package postgres

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/metacache/metacache/store"
)

// A group takes no more commits once it has this many operations or bytes. That bounds the
// time for which it holds the store's lock.
const groupOps, groupBytes = 1024, 2 << 20

// A group is the commits of one database transaction. The server checks all of their guards, then
// makes all of their writes, and then describes keys. That comes to the same as one commit after
// another, since none names a key that an earlier one writes or describes.
type group struct {
	commits    []*commit
	claimed    map[string]bool
	ops, bytes int
	closed     bool
}

// hasPrefix reports whether txn is about keys that it does not name. Such a commit goes alone.
func hasPrefix(txn store.Txn) bool {
	return slices.ContainsFunc(txn.Deletes, func(r store.Range) bool { return r.Prefix }) ||
		slices.ContainsFunc(txn.Guards, func(g store.Guard) bool { return g.Range().Prefix })
}

func (g *group) admits(c *commit) bool {
	if len(g.commits) == 0 {
		return true
	}
	return !g.closed && !hasPrefix(c.txn) &&
		!slices.ContainsFunc(c.txn.Guards, func(x store.Guard) bool { return g.claimed[x.Key] }) &&
		!slices.ContainsFunc(c.txn.Deletes, func(x store.Range) bool { return g.claimed[x.Key] }) &&
		!slices.ContainsFunc(c.txn.Puts, func(x store.Put) bool { return g.claimed[x.Key] }) &&
		!slices.ContainsFunc(c.txn.Describe, func(key string) bool { return g.claimed[key] })
}

func (g *group) add(c *commit) {
	if g.claimed == nil {
		g.claimed = make(map[string]bool)
	}
	for _, d := range c.txn.Deletes {
		g.claimed[d.Key] = true
	}
	for _, p := range c.txn.Puts {
		g.claimed[p.Key] = true
	}
	for _, key := range c.txn.Describe {
		g.claimed[key] = true
	}
	g.commits = append(g.commits, c)
	g.ops += len(c.txn.Guards) + len(c.txn.Deletes) + len(c.txn.Puts) + len(c.txn.Describe)
	g.bytes += c.size
	g.closed = g.ops >= groupOps || g.bytes >= groupBytes || hasPrefix(c.txn)
}

// conditionCodes are the numbers by which commit_group knows the conditions.
var conditionCodes = map[store.Condition]int{
	store.Absent: 1, store.Present: 2, store.CreatedAt: 3, store.ModifiedAt: 4, store.HeldBy: 5, store.NoneNewer: 6,
}

func checkConditions(guards []store.Guard) error {
	for _, g := range guards {
		if conditionCodes[g.Condition] == 0 {
			return fmt.Errorf("postgres: cannot check that %v", g)
		}
	}
	return nil
}

// An outcome is what became of a group.
type outcome struct {
	before, after mark // the store's newest
	results       []store.Result
	errs          []error
	// creations has the Created of each put that was made, in order.
	creations []int64
}

// send calls commit_group, in sql/4-write.sql.
func (g *group) send(ctx context.Context, l link, sender string) (outcome, error) {
	var guards struct{ txn, key, end, condition, revision, lease array }
	var deletes struct{ txn, key, end array }
	var puts struct{ txn, key, value, lease array }
	var describe array
	for i, c := range g.commits {
		for _, x := range c.txn.Guards {
			addNumber(&guards.txn, i)
			addBytes(&guards.key, x.Key)
			addBytes(&guards.end, rangeEnd(x.Range()))
			addNumber(&guards.condition, conditionCodes[x.Condition])
			addNumber(&guards.revision, x.Revision)
			addNumber(&guards.lease, x.Lease)
		}
		for _, x := range c.txn.Deletes {
			addNumber(&deletes.txn, i)
			addBytes(&deletes.key, x.Key)
			addBytes(&deletes.end, rangeEnd(x))
		}
		for _, x := range c.txn.Puts {
			addNumber(&puts.txn, i)
			addBytes(&puts.key, x.Key)
			addBytes(&puts.value, x.Value)
			addNumber(&puts.lease, x.Lease)
		}
		for _, key := range c.txn.Describe {
			if putOf(c.txn, key) < 0 { // or else the put's own result describes it
				addBytes(&describe, key)
			}
		}
	}
	answer, err := l.write(ctx, "commit_group", 6, 5, []byte(sender),
		guards.txn.numbers(), guards.key.bytes(), guards.end.bytes(), guards.condition.numbers(), guards.revision.numbers(), guards.lease.numbers(),
		deletes.txn.numbers(), deletes.key.bytes(), deletes.end.bytes(),
		puts.txn.numbers(), puts.key.bytes(), puts.value.bytes(), puts.lease.numbers(),
		describe.bytes())
	if err != nil {
		return outcome{}, err
	}
	if len(answer[5]) != 2*int(describe.length) {
		return outcome{}, errMalformed
	}
	return g.outcome(answer), nil
}

// putOf returns the index of txn's put of a key, or -1.
func putOf(txn store.Txn, key string) int {
	return slices.IndexFunc(txn.Puts, func(p store.Put) bool { return p.Key == key })
}

// outcome shares out the results of commit_group among the commits.
func (g *group) outcome(answer [][]int64) outcome {
	revisions, failedGuards, failedPuts, deleted, creations, described := answer[0], answer[1], answer[2], answer[3], answer[4], answer[5]
	out := outcome{
		before: mark{store.Revision(revisions[0]), revisions[1]}, after: mark{store.Revision(revisions[3]), revisions[4]},
		results: make([]store.Result, len(g.commits)), errs: make([]error, len(g.commits)),
		creations: creations,
	}
	for pair := range slices.Chunk(deleted, 2) {
		out.results[pair[0]].Deleted = pair[1]
	}
	var guardsSeen, putsSeen int64
	for i, c := range g.commits {
		res := &out.results[i]
		res.Revision = out.before.revision
		if res.Deleted > 0 || len(c.txn.Puts) > 0 {
			res.Revision = store.Revision(revisions[2] + int64(i))
		}
		for _, p := range c.txn.Puts {
			putsSeen++
			if slices.Contains(failedPuts, putsSeen) {
				out.errs[i] = leaseNotFound(p.Lease)
			}
		}
		var failed []int
		for j := range c.txn.Guards {
			guardsSeen++
			if slices.Contains(failedGuards, guardsSeen) {
				failed = append(failed, j)
			}
		}
		if failed != nil {
			out.errs[i] = &store.ConflictError{Failed: failed, Revision: out.before.revision}
		}
		for _, key := range c.txn.Describe {
			var kv store.KeyValue
			if put := putOf(c.txn, key); put < 0 {
				kv.Created, kv.Modified, described = store.Revision(described[0]), store.Revision(described[1]), described[2:]
			} else if out.errs[i] == nil {
				kv.Created, kv.Modified = store.Revision(creations[put]), res.Revision
			}
			if kv.Created != 0 {
				kv.Key = key
			}
			res.Described = append(res.Described, kv)
		}
		if out.errs[i] == nil {
			creations = creations[len(c.txn.Puts):]
		} else {
			*res = store.Result{}
		}
	}
	return out
}

// changes returns what the group did under a prefix, in the order of its revisions, as
// read_changes would. It reports false if the outcome does not say which keys were deleted.
func (g *group) changes(out outcome, prefix string) (kvs []store.KeyValue, known bool) {
	creations := out.creations
	for i, c := range g.commits {
		if out.errs[i] != nil {
			continue
		}
		res := out.results[i]
		if res.Deleted > 0 {
			if hasPrefix(c.txn) || res.Deleted != int64(len(c.txn.Deletes)) { // safeguard: pg-own-deletes-must-be-known
				return nil, false
			}
			for _, d := range c.txn.Deletes {
				if strings.HasPrefix(d.Key, prefix) {
					kvs = append(kvs, store.KeyValue{Key: d.Key, Modified: res.Revision})
				}
			}
		}
		for _, p := range c.txn.Puts {
			if strings.HasPrefix(p.Key, prefix) {
				kvs = append(kvs, store.KeyValue{
					Key: p.Key, Value: bytes.Clone(p.Value), Lease: p.Lease,
					Created: store.Revision(creations[0]), Modified: res.Revision,
				})
			}
			creations = creations[1:]
		}
	}
	return kvs, true
}
