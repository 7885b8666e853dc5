package tree

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/metacache/metacache/store"
)

// ZooKeeper replays no events, and an ensemble has no id. So only the tree itself can tell
// a new connection whether it has reached the same data, an earlier copy, or other data.

var everything = store.Range{Prefix: true}

// Identity names the data that the history is of, by when its root was created. The
// name stays while the history is unbroken, even if the root is deleted and made again.
// A tree that has no root gets a random, provisional name, since any other tree may be a stranger to it.
func (h *History) Identity() string { return h.identity }

func (h *History) identify(t *Tree) string {
	if n := h.origin(t); n != nil {
		return fmt.Sprintf("%x-%x", n.Czxid, n.directory().Ctime)
	}
	return store.ProvisionalCluster + rand.Text()
}

// origin returns the node whose creation began t's data, or nil. That is the root, unless
// the root is "/", which all ensembles have alike. Then it is the oldest persistent node.
func (h *History) origin(t *Tree) (oldest *Node) {
	if h.Root != "/" {
		return t.Get(h.Root)
	}
	for path, n := range t.In(everything) {
		if path != "/" && n.Owner == 0 && (oldest == nil || n.Czxid < oldest.Czxid) {
			oldest = n
		}
	}
	return oldest
}

// hasSameOrigin reports whether next and the head's tree began with the same creation.
// Two ensembles that were set up by one script have the same zxids, but not the same times.
func (h *History) hasSameOrigin(next *Tree) bool {
	old, n := h.origin(&h.tree), h.origin(next)
	if old == nil || n == nil || old.Czxid != n.Czxid {
		return false
	}
	was, is := old.directory().Ctime, n.directory().Ctime
	return was == is || was == 0 || is == 0
}

// checkContinuity returns nil if next, the tree of a connection's first cut, continues the history.
func (h *History) checkContinuity(next *Tree, cut Cut, edits []edit) error {
	if err := cmp.Or(h.checkZxid(cut.Zxid, edits), h.checkVersions(next, edits), h.checkChildren(next, cut)); err != nil {
		return fmt.Errorf("%w: %w", store.ErrRestored, err)
	}
	// A first tree that had no root had nothing to lose. After a breach, though, a root
	// that appears may be the old data coming back.
	if h.origin(&h.tree) == nil && (!h.broken || h.origin(next) == nil) || h.hasSameOrigin(next) {
		return nil
	}
	return fmt.Errorf("%w: %q is not the tree that it was before the connection was lost", store.ErrRestored, h.Root)
}

func (h *History) checkZxid(zxid int64, edits []edit) error {
	switch {
	case zxid < h.head:
		return fmt.Errorf("the ensemble is at zxid %#x, after it had reached %#x", zxid, h.head)
	case zxid == h.head && len(edits) > 0:
		return fmt.Errorf("%q has changed, and the zxid is still %#x", edits[0].key, zxid)
	}
	return nil
}

// checkVersions looks for a node whose past differs from the one that the history has.
func (h *History) checkVersions(next *Tree, edits []edit) error {
	for _, e := range edits {
		if e.new != nil && e.new.Mzxid <= h.head {
			return fmt.Errorf("%q has a version from before zxid %#x that was not there then", e.key, h.head)
		}
	}
	for path, n := range next.In(everything) {
		switch old := h.tree.Get(path); {
		case old != nil && old.Czxid == n.Czxid:
			if n.Version-old.Version < 0 { // right even if the version has wrapped around
				return fmt.Errorf("%q is at version %d, after it had reached %d", path, n.Version, old.Version)
			}
		case n.Czxid <= h.head && !h.isStamp(path):
			return fmt.Errorf("%q was created before zxid %#x, and was not there then", path, h.head)
		}
	}
	return nil
}

// checkChildren looks for a node that is gone although nobody deleted it. Its parent tells,
// since that has the zxid of the last change to its children, and counts their creations.
func (h *History) checkChildren(next *Tree, cut Cut) error {
	var added map[string]int32 // by parent
	for path := range h.tree.In(everything) {
		// The cut also names a node that was deleted during the scan, perhaps after its parent was read.
		if cut.changes[path] != nil || h.isStamp(path) {
			continue
		}
		dir := parent(path)
		old, n := h.tree.Get(dir), next.Get(dir)
		if old == nil || n == nil || old.Czxid != n.Czxid {
			continue
		}
		if added == nil {
			added = h.uncounted(next)
		}
		was, is := old.directory(), n.directory()
		counted := is.TwiceCreations-was.TwiceCreations-2*added[dir] >= 0
		if is.Pzxid <= h.head || !counted {
			return fmt.Errorf("%q is gone, and its parent shows that it was never deleted", path)
		}
	}
	return nil
}

// uncounted returns how many children of each node in next were created after the head's
// tree last counted them, and before next did.
func (h *History) uncounted(next *Tree) map[string]int32 {
	added := map[string]int32{}
	for path, n := range next.In(everything) {
		dir := parent(path)
		if h.tree.Get(dir).directory().Pzxid < n.Czxid && n.Czxid <= next.Get(dir).directory().Pzxid {
			added[dir]++
		}
	}
	return added
}

// countCreations adds the nodes that cut has created to their parents' counts. A parent
// has no event when a child is created, and so is not read again.
func (h *History) countCreations(cut Cut) {
	counts := map[string]Directory{}
	for path, c := range cut.changes {
		dir := parent(path)
		above := h.tree.Get(dir)
		if c.node == nil || above == nil || c.node.Czxid <= above.directory().Pzxid {
			continue
		}
		count, ok := counts[dir]
		if !ok {
			count = above.directory()
		}
		count.TwiceCreations += 2
		count.Pzxid = max(count.Pzxid, c.node.Czxid)
		counts[dir] = count
	}
	for dir, count := range counts {
		n := *h.tree.Get(dir)
		n.Directory = &count
		h.tree.Set(dir, &n)
	}
}

func (h *History) isStamp(path string) bool {
	rest, ok := strings.CutPrefix(path, h.Stamps)
	return ok && (rest == "" || rest[0] == '/')
}

// parent returns the path of a node's parent, or "" if it has none.
func parent(path string) string {
	i := strings.LastIndexByte(path, '/')
	if i < 0 || path == "/" {
		return ""
	}
	return path[:max(i, 1)]
}
