package store

import (
	"errors"
	"fmt"
)

// A Txn is a set of writes that happen together, if its guards hold.
//
// A key may be put once, and not inside a range that the same Txn deletes.
// Deleted ranges may overlap.
type Txn struct {
	Guards  []Guard
	Deletes []Range
	Puts    []Put
	// Describe names keys to report in [Result.Described], as the writes leave them.
	Describe []string
}

// A Condition is what a [Guard] requires of its key. More may be added. A store must
// refuse a commit with one that it does not know, and never treat that as met.
type Condition int

const (
	// Absent requires that the key does not exist.
	Absent Condition = iota + 1
	// Present requires that the key exists.
	Present
	// CreatedAt requires that the key exists and was created at the revision.
	CreatedAt
	// ModifiedAt requires that the key exists and was last written at the revision.
	ModifiedAt
	// HeldBy is CreatedAt, and also requires that the key is bound to the lease. It
	// counts as two guards against [Limits.MaxOps], since it compares two things.
	HeldBy
	// NoneNewer takes the guard's key as a prefix, which may be empty. It requires that no
	// key with that prefix was last written after the revision. So it notices keys that were
	// created or changed, but not those that were deleted. See [Limits.NoRangeGuards].
	NoneNewer
)

// A Guard is a condition on one key, or on a prefix, checked atomically with a commit.
type Guard struct {
	Key       string
	Condition Condition
	Revision  Revision // for all but Absent and Present; positive
	Lease     LeaseID  // for HeldBy; not zero
}

// Holds reports whether g is met by kv, the current version of its key. The
// zero KeyValue stands for an absent key. It reports false for [NoneNewer], which
// no one key can meet.
func (g Guard) Holds(kv KeyValue) bool {
	present := kv.Modified != 0
	switch g.Condition {
	case Absent:
		return !present
	case Present:
		return present
	case CreatedAt:
		return present && kv.Created == g.Revision
	case ModifiedAt:
		return present && kv.Modified == g.Revision
	case HeldBy:
		return present && kv.Created == g.Revision && kv.Lease == g.Lease
	}
	return false
}

// Range returns the keys that g is about.
func (g Guard) Range() Range { return Range{Key: g.Key, Prefix: g.Condition == NoneNewer} }

// String says what g requires, such as `"a" is absent`.
func (g Guard) String() string {
	switch g.Condition {
	case Absent:
		return fmt.Sprintf("%q is absent", g.Key)
	case Present:
		return fmt.Sprintf("%q is present", g.Key)
	case CreatedAt:
		return fmt.Sprintf("%q is the incarnation created at revision %d", g.Key, g.Revision)
	case ModifiedAt:
		return fmt.Sprintf("%q is unchanged since revision %d", g.Key, g.Revision)
	case HeldBy:
		return fmt.Sprintf("%q is the incarnation created at revision %d, and is bound to session %x", g.Key, g.Revision, g.Lease)
	case NoneNewer:
		return fmt.Sprintf("no key under %q is newer than revision %d", g.Key, g.Revision)
	}
	return fmt.Sprintf("%q meets unknown condition %d", g.Key, g.Condition)
}

func (g Guard) validate(limits Limits) error {
	switch {
	case g.Condition == NoneNewer && limits.NoRangeGuards:
		return fmt.Errorf("store: guard on the prefix %q: this store cannot guard a range: %w", g.Key, errors.ErrUnsupported)
	case g.Key == "" && g.Condition != NoneNewer:
		return errors.New("store: guard on an empty key")
	case g.Condition < Absent || g.Condition > NoneNewer:
		return fmt.Errorf("store: guard on %q has unknown condition %d", g.Key, g.Condition)
	case g.Condition >= CreatedAt && g.Revision <= 0:
		return fmt.Errorf("store: guard on %q has revision %d, which is not positive", g.Key, g.Revision)
	case g.Condition == HeldBy && g.Lease == 0:
		return fmt.Errorf("store: guard on %q requires a lease, and names none", g.Key)
	}
	return nil
}

// A Put writes one key. Writing the bytes that it already holds is a change.
type Put struct {
	Key   string
	Value []byte
	// Lease binds the key to a lease; zero frees it from any. The commit fails
	// with ErrLeaseNotFound if the lease is gone.
	Lease LeaseID
}

// A Result describes a commit whose guards held.
type Result struct {
	// Revision is the commit's revision. If the commit changed nothing, it is
	// the revision at which the guards held.
	Revision Revision
	// Deleted counts the keys that were deleted.
	Deleted int64
	// Described has an element for each of [Txn.Describe], with Key, Created and
	// Modified set. For an absent key it is the zero KeyValue.
	Described []KeyValue
}

// Limits bound one [Txn], and declare what a store cannot do.
type Limits struct {
	// MaxOps bounds [Txn.GuardCount] and, separately, the number of
	// deletes, puts and keys to describe together.
	MaxOps int
	// MaxBytes bounds [Txn.Size].
	MaxBytes int

	// MaxKeyBytes, if not zero, bounds the length of a key. A commit that puts a longer
	// one fails with [ErrTooLarge]. To everything else, such a key is absent.
	MaxKeyBytes int

	// MergesCommits says that a watch may skip versions: a [Batch] then holds the
	// net effect of all commits since the batch before. A put's Modified, and perhaps
	// its Created, lie between the two, and a deletion bears the batch's revision.
	MergesCommits bool

	// NoRangeGuards says that the store cannot check [NoneNewer]. It refuses a commit
	// that has such a guard, with an error that matches [errors.ErrUnsupported].
	NoRangeGuards bool

	// MaxDeleteBytes, if not zero, says that the store deletes a prefix key by key,
	// in one request of at most this size. A commit whose deleted keys do not fit in
	// it, with the rest of the commit and some framing, fails with [ErrTooLarge].
	MaxDeleteBytes int

	// MaxLeaseBytes, if not zero, bounds the keys that one lease holds at a time. Each
	// counts its length and four bytes. A commit that would pass the bound fails with
	// [ErrTooLarge], and the lease lives on. A key that is deleted frees its room.
	MaxLeaseBytes int

	// PathsUnder, if not empty, says that keys are paths in a tree, and is the prefix
	// that they all have. It ends in a slash. The store refuses:
	//
	//   - any key or prefix that lacks it, except the empty prefix;
	//   - a commit that names a key that is no path, such as one with a segment that
	//     is empty, "." or "..", or has a character that the store forbids. To a
	//     read, such a key is absent;
	//   - to delete a key and leave keys below it, or to create one above other keys;
	//   - with LocalLeases, to create a key below one that has a lease.
	PathsUnder string

	// LocalLeases says that a lease is a session with the server, which only the
	// Store that granted it can renew, revoke or create keys on. A key keeps the lease
	// that it was created with, or none, and a put that names another is refused. So
	// is a commit that creates keys on two leases, and a time to live that is longer
	// than the server allows.
	LocalLeases bool
}

// opOverhead is what Size allows for the framing of one operation.
const opOverhead = 48

// Size is the number of bytes that t counts against [Limits.MaxBytes]: its
// values, its keys, and an allowance for each operation. The keys of guards and
// deletes count twice, since a store may have to send them twice.
func (t Txn) Size() int {
	n := 0
	for _, g := range t.Guards {
		n += g.weight() * (2*len(g.Key) + opOverhead)
	}
	for _, d := range t.Deletes {
		n += 2*len(d.Key) + opOverhead
	}
	for _, p := range t.Puts {
		n += len(p.Key) + len(p.Value) + opOverhead
	}
	for _, key := range t.Describe {
		n += len(key) + opOverhead
	}
	return n
}

// GuardCount is the number of guards that t counts against [Limits.MaxOps].
func (t Txn) GuardCount() int {
	n := 0
	for _, g := range t.Guards {
		n += g.weight()
	}
	return n
}

// weight is the number of comparisons that g takes.
func (g Guard) weight() int {
	if g.Condition == HeldBy {
		return 2
	}
	return 1
}

// Validate returns the error with which a store that has these limits must
// refuse t, or nil. The error matches [ErrTooLarge] if t exceeds them.
func (t Txn) Validate(limits Limits) error {
	ops := len(t.Deletes) + len(t.Puts) + len(t.Describe)
	switch {
	case ops == 0 && len(t.Guards) == 0:
		return errors.New("store: empty transaction")
	case ops > limits.MaxOps:
		return fmt.Errorf("%w: %d operations, and the store's limit is %d", ErrTooLarge, ops, limits.MaxOps)
	case t.GuardCount() > limits.MaxOps:
		return fmt.Errorf("%w: %d guards, and the store's limit is %d", ErrTooLarge, t.GuardCount(), limits.MaxOps)
	case t.Size() > limits.MaxBytes:
		return fmt.Errorf("%w: %d bytes, and the store's limit is %d", ErrTooLarge, t.Size(), limits.MaxBytes)
	}
	for _, g := range t.Guards {
		if err := g.validate(limits); err != nil {
			return err
		}
	}
	for _, d := range t.Deletes {
		if d.Key == "" && !d.Prefix {
			return errors.New("store: delete of an empty key")
		}
	}
	for _, key := range t.Describe {
		if key == "" {
			return errors.New("store: description of an empty key")
		}
	}
	return t.validatePuts(limits)
}

func (t Txn) validatePuts(limits Limits) error {
	seen := make(map[string]bool, len(t.Puts))
	for _, p := range t.Puts {
		if p.Key == "" {
			return errors.New("store: put of an empty key")
		}
		if limits.MaxKeyBytes > 0 && len(p.Key) > limits.MaxKeyBytes {
			return fmt.Errorf("%w: the key that begins %.100q has %d bytes, and the store's limit is %d", ErrTooLarge, p.Key, len(p.Key), limits.MaxKeyBytes)
		}
		if seen[p.Key] {
			return fmt.Errorf("store: %q is put twice in one transaction", p.Key)
		}
		seen[p.Key] = true
		for _, d := range t.Deletes {
			if d.Contains(p.Key) {
				return fmt.Errorf("store: %q is both put and deleted in one transaction", p.Key)
			}
		}
	}
	return nil
}
