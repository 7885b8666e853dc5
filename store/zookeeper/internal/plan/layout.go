// Package plan turns a store's transaction into one ZooKeeper multi. It does no I/O.
package plan

import (
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A Layout says where a store's nodes are, and how it writes them.
type Layout struct {
	Root       string // the keys are below it
	Stamps     string // the stamps are below it
	ACL        []wire.ACL
	MaxRequest int // in bytes
	// ACLGrowth is the most bytes by which ACL is larger in the server's log than in a
	// request. The server replaces the scheme "auth" with the client's identities.
	ACLGrowth int
}

// LoggedSize returns the most bytes that m's operations take in the server's log. A
// server logs and replicates a record of any size, but reads back only those that are
// near its jute.maxbuffer. Only ACLs grow: all else, errors included, is logged in no
// more bytes than were sent.
func (l Layout) LoggedSize(m *wire.Multi) int { return m.Size() + m.Creates()*l.ACLGrowth }

// maxDepth bounds the segments of a new node's path. A server writes its snapshots
// by recursion, and cannot start once a path is deep enough to overflow its stack.
const maxDepth = 1000

// system is the subtree that ZooKeeper keeps for itself.
const system = "/zookeeper"

// CheckPath returns why ZooKeeper would refuse p, or nil. It follows PathUtils.validatePath.
func CheckPath(p string) error {
	switch {
	case !strings.HasPrefix(p, "/"):
		return errors.New("it does not start with a slash")
	case p != "/" && strings.HasSuffix(p, "/"):
		return errors.New("it ends in a slash")
	case path.Clean(p) != p:
		return errors.New(`it has a segment that is empty, "." or ".."`)
	case !utf8.ValidString(p):
		return errors.New("it is not UTF-8")
	}
	for _, r := range p {
		// Java sees a character above U+FFFF as two surrogates, which are forbidden.
		if r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0 {
			return fmt.Errorf("it has the character %U", r)
		}
	}
	return nil
}

// Within reports whether p is the node dir or lies below it.
func Within(p, dir string) bool {
	rest, ok := strings.CutPrefix(p, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Below returns the prefix of all paths below dir.
func Below(dir string) string { return strings.TrimSuffix(dir, "/") + "/" }

// parent is path.Dir without the cleaning, so that it also takes a prefix.
func parent(p string) string { return p[:max(strings.LastIndexByte(p, '/'), 1)] }

// Ignored reports whether p is in ZooKeeper's own subtree, which a store does not follow.
func Ignored(p string) bool { return Within(p, system) }

// CheckRange returns an error unless the store can say what is in r. The empty
// prefix stands for all that is below the root.
func (l Layout) CheckRange(r store.Range) (store.Range, error) {
	if r.Key == "" {
		r.Key = Below(l.Root)
	}
	switch {
	case !strings.HasPrefix(r.Key, Below(l.Root)):
		return r, fmt.Errorf("%q is outside the root: keys start with %q", r.Key, Below(l.Root))
	case strings.HasPrefix(r.Key, Below(system)) || r.Key == system && !r.Prefix:
		return r, fmt.Errorf("%q is reserved for ZooKeeper itself", r.Key)
	}
	return r, nil
}

func (l Layout) checkKey(key string) error {
	if _, err := l.CheckRange(store.Range{Key: key}); err != nil {
		return err
	}
	if err := CheckPath(key); err != nil {
		return fmt.Errorf("%q is not a legal path: %w", key, err)
	}
	if key == l.Root || Within(key, l.Stamps) {
		return fmt.Errorf("%q is reserved: it is the root, or among the store's stamps", key)
	}
	return nil
}

// CheckTxn returns an error if txn names a key that cannot exist here.
func (l Layout) CheckTxn(txn store.Txn) (err error) {
	check := func(key string) {
		if err == nil {
			err = l.checkKey(key)
		}
	}
	for _, g := range txn.Guards {
		check(g.Key)
	}
	for _, p := range txn.Puts {
		check(p.Key)
	}
	for _, key := range txn.Describe {
		check(key)
	}
	for _, r := range txn.Deletes {
		if !r.Prefix {
			check(r.Key)
		} else if err == nil {
			_, err = l.CheckRange(r)
		}
	}
	return err
}

// ZooKeeper can compare only a node's version, which starts again from zero when
// the node is created again. So each creation by a store also writes a stamp, a node
// whose version thus counts creations, and a plan that relies on a node checks its
// stamp too.
//
// A path's stamp is in the row of its parent and the column of its own name. So one
// row covers all creations in a directory, which is what a prefix delete has to
// exclude, while a check of one key seldom meets the creation of another.
//
// Every store on a tree must agree on all this. A change needs a new format.
const (
	stampFormat  = "v1"
	stampRows    = 8
	stampColumns = 32
)

var stampNames = func() (names [stampRows][stampColumns]string) {
	for row := range names {
		for column := range names[row] {
			names[row][column] = fmt.Sprintf("/%s/%d-%02d", stampFormat, row, column)
		}
	}
	return names
}()

func hash(s string) uint32 { return crc32.ChecksumIEEE([]byte(s)) }

func stampRow(dir string) *[stampColumns]string { return &stampNames[hash(dir)%stampRows] }

// Stamp returns the stamp that a creation of p writes.
func (l Layout) Stamp(p string) string {
	return l.Stamps + stampRow(parent(p))[hash(path.Base(p))%stampColumns]
}

// Scaffold returns the nodes that must exist before a commit: the root, the parent
// of the stamps and their ancestors, from the top down, and the stamps.
func (l Layout) Scaffold() (parents, stamps []string) {
	for _, p := range []string{l.Root, l.Stamps + "/" + stampFormat} {
		for i := 2; i <= len(p); i++ {
			if i == len(p) || p[i] == '/' {
				parents = append(parents, p[:i])
			}
		}
	}
	for _, row := range stampNames {
		for _, name := range row {
			stamps = append(stamps, l.Stamps+name)
		}
	}
	return parents, stamps
}

// CheckFormat returns an error if a store of another format uses the same stamps.
func (l Layout) CheckFormat(cut *tree.Tree) error {
	ours := l.Stamps + "/" + stampFormat
	if other := cut.FirstExcept(Below(l.Stamps), ours); other != "" {
		return fmt.Errorf("%q is not of the stamps' format %s: a newer release writes this tree, or Config.Stamps names a node that is in use", other, stampFormat)
	}
	return nil
}
