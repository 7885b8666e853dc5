package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// ownDirectory is the version of a directory that a store made: it writes null to
// it once. Other programs may rely on their own empty nodes, so a store tidies away
// only these.
const ownDirectory = 1

func isOwnDirectory(n *tree.Node) bool {
	return n != nil && n.Data == nil && n.Version == ownDirectory && n.Owner == 0
}

// A Plan is a multi that does what a transaction asks, provided that the tree is
// still like the cut that it was made from. If it is not, the multi fails.
type Plan struct {
	Multi wire.Multi
	// Lease is the session that has to send it, because it creates ephemeral nodes.
	Lease store.LeaseID
	// Deleted counts keys, not directories.
	Deleted int64
	// Tidies says that it deletes a directory that a store made.
	Tidies bool
	// NeedsScaffold says that the root or a stamp has to be made first.
	NeedsScaffold bool
	// NeedsFreshCut says that it takes the cut's word for what is in a deleted range, or
	// for a key that it describes. The multi does not notice another program's creations
	// there, so the cut must have all that was completed before the commit was called.
	NeedsFreshCut bool
	// MustHaveData lists the guarded keys that it neither writes nor checks the version
	// of. The multi does not notice if another program has set their data to null.
	MustHaveData []string

	layout    Layout
	cut       *tree.Tree
	wrote     map[string]*tree.Node // without zxids; nil for a deletion
	setAt     map[string]int        // the index of each key's SetData
	checked   map[string]bool       // stamps
	toBump    []string              // stamps
	described []store.KeyValue      // as the cut has them, but with Key always set
	Witness
}

// Failed returns the indexes of the guards that do not hold in cut.
func Failed(txn store.Txn, cut *tree.Tree) (failed []int) {
	for i, g := range txn.Guards {
		if !g.Holds(cut.Get(g.Key).Describe(g.Key)) {
			failed = append(failed, i)
		}
	}
	return failed
}

// New plans txn, which has passed [Layout.CheckTxn] and whose guards hold in cut.
// The plan does not use cut afterwards.
func New(l Layout, txn store.Txn, cut *tree.Tree) (*Plan, error) {
	p := &Plan{layout: l, cut: cut, wrote: map[string]*tree.Node{}, setAt: map[string]int{}, checked: map[string]bool{}}
	p.NeedsScaffold = cut.Get(l.Root) == nil
	puts := slices.SortedFunc(slices.Values(txn.Puts), func(a, b store.Put) int { return strings.Compare(a.Key, b.Key) })
	isPut := func(key string) bool {
		_, found := slices.BinarySearchFunc(puts, key, func(p store.Put, key string) int { return strings.Compare(p.Key, key) })
		return found
	}
	for _, g := range txn.Guards {
		p.guard(g, isPut(g.Key))
	}
	for _, key := range txn.Describe {
		n := cut.Get(key)
		kv := n.Describe(key)
		kv.Key = key
		p.described = append(p.described, kv)
		if !isPut(key) {
			p.NeedsFreshCut = true
			p.checkStamp(l.Stamp(key))
			if n != nil {
				p.Multi.Check(key, n.Version)
			}
		}
	}
	if err := p.deleteAll(txn.Deletes); err != nil {
		return nil, err
	}
	for _, put := range puts { // in order, so parents first
		if err := p.put(put); err != nil {
			return nil, err
		}
	}
	p.MustHaveData = slices.DeleteFunc(p.MustHaveData, func(key string) bool {
		_, written := p.wrote[key]
		return written
	})
	slices.Sort(p.toBump)
	for _, stamp := range slices.Compact(p.toBump) {
		p.NeedsScaffold = p.NeedsScaffold || cut.Get(stamp) == nil
		p.Multi.SetData(stamp, nil)
		p.lastStamp = stamp
	}
	p.cut = nil
	return p, p.checkSize()
}

func (p *Plan) checkSize() error {
	if p.layout.LoggedSize(&p.Multi) > p.layout.MaxRequest {
		return fmt.Errorf("%w: with the path of each node that it creates or deletes, and the ACL of each new one, the transaction is over the server's limit of %d bytes (jute.maxbuffer)",
			store.ErrTooLarge, p.layout.MaxRequest)
	}
	return nil
}

// LeaseChanges returns the paths that p creates on its lease, and all that it deletes.
func (p *Plan) LeaseChanges() (created, deleted []string) {
	for path, n := range p.wrote {
		if _, existed := p.setAt[path]; n == nil {
			deleted = append(deleted, path)
		} else if n.Owner != 0 && !existed {
			created = append(created, path)
		}
	}
	return created, deleted
}

// get returns the node at path, as the operations so far leave it.
func (p *Plan) get(path string) *tree.Node {
	if n, ok := p.wrote[path]; ok {
		return n
	}
	return p.cut.Get(path)
}

// checkStamp requires that no store has created any of a stamp's paths since the cut.
func (p *Plan) checkStamp(stamp string) {
	if p.checked[stamp] {
		return
	}
	p.checked[stamp] = true
	if n := p.cut.Get(stamp); n != nil {
		p.Multi.Check(stamp, n.Version)
	} else {
		p.NeedsScaffold = true
	}
}

// pin requires that path is still the incarnation that the cut has, at a version.
func (p *Plan) pin(path string, version int32) {
	p.Multi.Check(path, version)
	p.checkStamp(p.layout.Stamp(path))
}

func (p *Plan) guard(g store.Guard, isPut bool) {
	switch n := p.cut.Get(g.Key); {
	case g.Condition == store.Present, g.Condition == store.CreatedAt, g.Condition == store.HeldBy: // a node's session never changes
		p.pin(g.Key, wire.AnyVersion)
		if g.Condition != store.Present {
			p.expectSame(g.Key)
		}
		if n.Owner == 0 { // an ephemeral node is a key even without data
			p.MustHaveData = append(p.MustHaveData, g.Key)
		}
	case n != nil: // ModifiedAt, or Absent of a directory
		p.pin(g.Key, n.Version)
		p.expectSame(g.Key)
	case !isPut: // or else its creation is the check
		p.probe(g.Key)
	}
}

// probe requires that path is absent. ZooKeeper has no such check, so it creates
// the path, or its first missing ancestor, and deletes that again.
func (p *Plan) probe(path string) {
	for parent(path) != p.layout.Root && p.cut.Get(parent(path)) == nil {
		path = parent(path)
	}
	if above := p.cut.Get(parent(path)); above != nil && above.Owner != 0 {
		p.pin(parent(path), wire.AnyVersion) // an ephemeral node has no children
		p.expectSame(parent(path))
		return
	}
	p.Multi.Create(path, nil, p.layout.ACL, false)
	p.Multi.Delete(path)
}

func (p *Plan) deleteAll(ranges []store.Range) error {
	var keys []string
	for _, r := range ranges {
		r, _ = p.layout.CheckRange(r)
		p.expectEmpty(r)
		if r.Prefix {
			if err := p.deletePrefix(r); err != nil {
				return err
			}
			continue
		}
		p.checkStamp(p.layout.Stamp(r.Key))
		if p.cut.Get(r.Key).IsKey() {
			keys = append(keys, r.Key)
		} else {
			p.NeedsFreshCut = true
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Backward(keys) { // children first
		if p.get(key) == nil {
			continue
		}
		child := p.clearBelow(key)
		if child != "" {
			return fmt.Errorf("cannot delete %q, which has children, such as %q", key, child)
		}
		p.delete(key)
	}
	return nil
}

func (p *Plan) deletePrefix(r store.Range) error {
	p.NeedsFreshCut = true
	var paths []string
	size := 0
	for path := range p.cut.In(r) {
		if path == p.layout.Root || Within(path, p.layout.Stamps) || p.get(path) == nil {
			continue
		}
		paths = append(paths, path)
		size += len(path)
		if size > p.layout.MaxRequest {
			break // checkSize refuses it
		}
	}
	for _, path := range slices.Backward(paths) {
		p.delete(path)
	}
	// A creation below a node that is deleted fails the multi, since that node is then
	// not empty. That leaves creations in the prefix's own directory.
	dir := parent(r.Key)
	if r.Key == Below(dir) && dir != p.layout.Root && isOwnDirectory(p.get(dir)) {
		p.pin(dir, ownDirectory)
		p.delete(dir)
	} else {
		for _, name := range stampRow(dir) {
			p.checkStamp(p.layout.Stamps + name)
		}
	}
	return p.checkSize()
}

// clearBelow deletes the empty directories that stores have left below path. If
// anything else is there, it returns that instead.
func (p *Plan) clearBelow(path string) (obstacle string) {
	var dirs []string
	for below := range p.cut.In(store.Range{Key: Below(path), Prefix: true}) {
		if n := p.get(below); isOwnDirectory(n) {
			dirs = append(dirs, below)
		} else if n != nil {
			return below
		}
	}
	for _, dir := range slices.Backward(dirs) {
		p.pin(dir, ownDirectory)
		p.delete(dir)
	}
	return ""
}

func (p *Plan) delete(path string) {
	if n := p.get(path); n.IsKey() {
		p.Deleted++
	} else if isOwnDirectory(n) {
		p.Tidies = true
	}
	p.Multi.Delete(path)
	p.wrote[path] = nil
}

func (p *Plan) put(put store.Put) error {
	data := append([]byte{}, put.Value...) // never null, which would make a directory
	switch n := p.get(put.Key); {
	case n.IsKey() && n.Owner != int64(put.Lease):
		return fmt.Errorf("cannot change the lease of %q: a node keeps the session that it was created with, or none; delete it first", put.Key)
	case n.IsKey():
		p.checkStamp(p.layout.Stamp(put.Key)) // another incarnation might have another lease
		p.setAt[put.Key] = len(p.Multi.Paths())
		p.Multi.SetData(put.Key, data)
		p.wrote[put.Key] = &tree.Node{Data: data, Owner: n.Owner}
		return nil
	case n != nil:
		// Writing to the directory would make a key that was created in the past.
		child := p.clearBelow(put.Key)
		if child != "" {
			return fmt.Errorf("cannot put %q, which is a directory that has children, such as %q", put.Key, child)
		}
		p.pin(put.Key, n.Version)
		p.delete(put.Key)
	}
	if put.Lease != 0 {
		if p.Lease != 0 && p.Lease != put.Lease {
			return fmt.Errorf("cannot create %q: one transaction can create keys on only one lease", put.Key)
		}
		p.Lease = put.Lease
	}
	return p.create(put.Key, &tree.Node{Data: data, Owner: int64(put.Lease)})
}

// create makes n at path, and any parents that are missing.
func (p *Plan) create(path string, n *tree.Node) error {
	if err := checkDepth(path); err != nil {
		return err
	}
	missing := []string{path}
	for size := 0; parent(path) != p.layout.Root && p.get(parent(path)) == nil && size <= p.layout.MaxRequest; size += len(path) {
		path = parent(path)
		missing = append(missing, path)
	}
	if above := p.get(parent(path)); above != nil && above.Owner != 0 {
		return fmt.Errorf("cannot create %q: %q is on a lease, and so cannot have children", missing[0], parent(path))
	}
	for i, path := range slices.Backward(missing) {
		if i == 0 {
			p.Multi.Create(path, n.Data, p.layout.ACL, n.Owner != 0)
			p.wrote[path] = n
		} else {
			p.Multi.Create(path, nil, p.layout.ACL, false)
			p.Multi.SetData(path, nil)
			p.wrote[path] = &tree.Node{Version: ownDirectory}
		}
		p.expectCreation(path)
		p.toBump = append(p.toBump, p.layout.Stamp(path))
	}
	return p.checkSize()
}
