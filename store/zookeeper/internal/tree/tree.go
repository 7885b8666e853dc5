// Package tree turns ZooKeeper's events, which carry no data, and reads, which
// may come too late, into states that the tree really had. It does no I/O and no
// locking. A [Tracker] finds those states, and a [History] keeps the recent ones.
package tree

import (
	"bytes"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/store"
)

// A Node is one version of a znode. It is never changed. Nil is an absent node.
type Node struct {
	Data         []byte // nil in a directory
	Czxid, Mzxid int64
	Owner        int64 // the session of an ephemeral node
	Version      int32
	// Directory is nil for a key that has had no children, and for a node that has only been written, never read.
	Directory *Directory
}

// A Directory has the parts of a node's stat that show whether a server has lost history.
type Directory struct {
	Ctime int64 // zero if it is not known
	Pzxid int64 // of a creation or deletion of a child; there may have been later ones
	// TwiceCreations is at most twice the number of children created up to Pzxid. It is kept
	// doubled, as ZooKeeper reports it, so that differences stay right when it wraps around.
	TwiceCreations int32
}

// directory returns what is known of n as a directory.
func (n *Node) directory() Directory {
	if n == nil || n.Directory == nil {
		return Directory{}
	}
	return *n.Directory
}

// IsKey reports whether n exists and is not a directory.
func (n *Node) IsKey() bool { return n != nil && n.Data != nil }

// Same reports whether n and m, from one history, are the same version.
func (n *Node) Same(m *Node) bool {
	if n == nil || m == nil {
		return n == m
	}
	return n.Czxid == m.Czxid && n.Version == m.Version
}

// equalKey reports whether n and m, which may be from different histories, are the same version of a key.
func (n *Node) equalKey(m *Node) bool {
	return n.IsKey() && m.IsKey() && n.Same(m) && n.Mzxid == m.Mzxid && bytes.Equal(n.Data, m.Data)
}

// Describe returns n as the version of a key, without its value. It is zero if n
// is not a key.
func (n *Node) Describe(key string) store.KeyValue {
	if !n.IsKey() {
		return store.KeyValue{}
	}
	return store.KeyValue{Key: key, Created: store.Revision(n.Czxid), Modified: store.Revision(n.Mzxid), Lease: store.LeaseID(n.Owner)}
}

// KeyValue is Describe with a copy of the value.
func (n *Node) KeyValue(key string) store.KeyValue {
	kv := n.Describe(key)
	kv.Value = bytes.Clone(n.Data)
	return kv
}

// A Tree holds nodes by path. The zero Tree is empty.
type Tree struct{ nodes btree.Map[string, *Node] }

// Get returns the node at path, or nil.
func (t *Tree) Get(path string) *Node {
	n, _ := t.nodes.Get(path)
	return n
}

// Set puts n at path, or removes the path if n is nil, and returns what was there.
func (t *Tree) Set(path string, n *Node) (old *Node) {
	if n == nil {
		old, _ = t.nodes.Delete(path)
	} else {
		old, _ = t.nodes.Set(path, n)
	}
	return old
}

// In yields the nodes in r, directories included, in bytewise order.
func (t *Tree) In(r store.Range) iter.Seq2[string, *Node] { return t.Between(r, "", "") }

// Between is In, with a prefix narrowed as by [store.ReadRequest.From] and To.
func (t *Tree) Between(r store.Range, from, to string) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		if r.Prefix {
			t.nodes.Ascend(max(r.Key, from), func(path string, n *Node) bool {
				return strings.HasPrefix(path, r.Key) && (to == "" || path < to) && yield(path, n)
			})
		} else if n := t.Get(r.Key); n != nil {
			yield(r.Key, n)
		}
	}
}

// Copy returns, in constant time, a tree that another goroutine may use. It counts
// as a write to t.
func (t *Tree) Copy() *Tree { return &Tree{*t.nodes.Copy()} }

// FirstExcept returns the first path under prefix that is neither dir nor below it,
// or else "". It does not walk the nodes below dir.
func (t *Tree) FirstExcept(prefix, dir string) (found string) {
	for _, from := range []string{prefix, dir + "\x00", dir + "0"} { // '0' follows '/'
		t.nodes.Ascend(from, func(path string, _ *Node) bool {
			if strings.HasPrefix(path, prefix) && path != dir && !strings.HasPrefix(path, dir+"/") {
				found = path
			}
			return false
		})
		if found != "" {
			break
		}
	}
	return found
}
