package reconcile

import (
	"cmp"
	"context"
	"fmt"

	"github.com/metacache/metacache/cache"
)

// An ID names one incarnation of a key, and so one resource.
type ID struct {
	Key     string         // relative to the mirror
	Created cache.Revision // as [cache.Entry.Created] gives it
}

// String returns the quoted key and its incarnation.
func (id ID) String() string { return fmt.Sprintf("%q@%d", id.Key, id.Created) }

func compareIDs(a, b ID) int {
	return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Created, b.Created))
}

// Resources are what a [Reconciler] keeps in step. [Dirs] is one implementation.
//
// A Reconciler makes one call at a time. A change must be durable when it
// returns nil. One that fails, or is cut short by a crash, must have happened
// wholly or not at all as far as List and LoadToken can tell.
type Resources interface {
	// List returns the resources that exist, and the names of whatever is among
	// them that cannot be identified. It changes nothing.
	List(ctx context.Context) (held []ID, unidentified []string, err error)
	// Create makes a resource, unless it exists. Another incarnation of the same
	// key may still exist.
	Create(ctx context.Context, id ID) error
	// Remove destroys a resource, if it exists.
	Remove(ctx context.Context, id ID) error
	// SetAside keeps something unidentified where List no longer reports it.
	SetAside(ctx context.Context, name string) error
	// Tidy frees whatever an unfinished Create or Remove left behind.
	Tidy(ctx context.Context) error

	// LoadToken returns what SaveToken last saved, or nil if it never has.
	LoadToken(ctx context.Context) ([]byte, error)
	// SaveToken keeps a few hundred bytes, which must share the fate of the
	// resources: put them on the same disk.
	SaveToken(ctx context.Context, token []byte) error
}

// A Mover is [Resources] that can follow their keys to a copy of the store, where the keys
// have other incarnations. Its changes, too, are durable, and happen wholly or not at all.
type Mover interface {
	// Rename makes a resource, with all that it holds, that of another incarnation of
	// its key. No resource has that ID yet.
	Rename(ctx context.Context, id ID, created cache.Revision) error
	// Shelve keeps a resource where List no longer reports it.
	Shelve(ctx context.Context, id ID) error
}
