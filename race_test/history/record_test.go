package history_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
)

type revision = cache.Revision

// A version is one state of a key. The zero version is an absence. No two
// writes give a key the same value, unless the second asks etcd to keep it.
type version struct {
	value             string
	created, modified revision
	session           cache.SessionID
}

func versionOf(e *cache.Entry[string]) version {
	if e == nil {
		return version{}
	}
	return version{e.Value(), e.Created(), e.Modified(), e.Session()}
}

// A span is when a call began and ended, counted from the start of the run.
type span struct{ start, end time.Duration }

// A sighting is what a read said of one key.
type sighting struct {
	key string
	version
	term string // if the read looked up a term in an index
}

// agrees reports whether s is right about a key that has version v. To an index,
// a key that lacks the term is absent.
func (s sighting) agrees(v version) bool {
	if s.term != "" && !slices.Contains(v.terms(), s.term) {
		v = version{}
	}
	return s.version == v
}

// indexTerms are all that version.terms returns.
var indexTerms = []string{"even", "odd", "bound"}

// terms returns the terms under which the mirrors index v.
func (v version) terms() []string {
	if v.value == "" {
		return nil
	}
	terms := []string{indexTerms[v.value[len(v.value)-1]%2]}
	if v.session != 0 {
		terms = append(terms, "bound")
	}
	return terms
}

// floors are the revisions that a cache owed its readers when a read began.
type floors struct {
	written revision // by its own writes (P2)
	shown   revision // by what it had shown to anyone (P3)
	synced  revision // by Sync and WaitFor (P4)
}

// A read is a call that answered for one or more keys, as of one revision.
type read struct {
	kind   string
	client int
	span
	before, after revision // the cache's, around the call; or a snapshot's, twice
	owed          floors
	saw           []sighting
	bounded       bool // it must fail if the cache is stale
	linearizable  bool
}

// A relation is what a write requires of a key.
type relation int

const (
	always relation = iota
	equals
	differs
)

// A condition compares a key's value, which is empty for an absence.
type condition struct {
	relation relation
	value    string
}

var absent, present = condition{equals, ""}, condition{differs, ""}

func (c condition) holds(value string) bool {
	return c.relation == always || (c.relation == equals) == (value == c.value)
}

func (c condition) negated() condition { return condition{equals + differs - c.relation, c.value} }

func (c condition) String() string {
	return [...]string{"always", fmt.Sprintf("if %q", c.value), fmt.Sprintf("unless %q", c.value)}[c.relation]
}

// A part is what a write does to one key. An empty value deletes it.
type part struct {
	key     string
	require condition
	value   string
	session cache.SessionID // that it binds the key to

	keepsValue, keepsSession bool
	recreates                bool // it deletes the key before it puts it
}

// result returns what p, committed at rev, makes of a key's old version.
func (p part) result(old version, rev revision) version {
	v := version{p.value, old.created, rev, p.session}
	if p.keepsValue {
		v.value = old.value
	}
	if p.keepsSession {
		v.session = old.session
	}
	if v.value == "" {
		return version{}
	}
	if p.recreates || old == (version{}) {
		v.created = rev
	}
	return v
}

type outcome int

const (
	applied outcome = iota
	lost            // ErrExists or ErrConflict
	missing         // ErrNotFound
	failed          // any other definite error
	unknown
)

// A write is one commit. If it has several parts, the first puts a new value.
type write struct {
	kind   string
	client int
	span
	parts   []part
	reads   []sighting // of keys that it depends on
	outcome outcome
	guard   revision // the version that IfUnchanged requires of its one key, or zero
	rev     revision // as reported, or zero
	known   revision // one that the store had reached before the call
	after   revision // the cache's after the call; zero for an outside writer
}

// A tenure is what a session's owner knows of it.
type tenure struct {
	id     cache.SessionID
	client int
	start  time.Duration // before the session was asked for
	alive  revision      // one that the store had reached before Err last returned nil
	closed revision      // the cache's after Close returned nil, or zero
}

// A delivery is an event as a subscriber got it.
type delivery struct {
	kind     cache.EventKind
	key      string
	old, new version
	rev      revision
	last     bool
	readable revision // the cache's revision in the handler
}

// A feed is what one subscriber got in a round.
type feed struct {
	name       string
	keys       []string
	mirror     bool
	deliveries []delivery
	ended      bool // its cache was closed
}

// A record is all that clients saw in one round.
type record struct {
	reads   []read
	writes  []write
	feeds   []feed
	tenures []tenure // a later one replaces an earlier one of the same session
	// violations are those that need no history to be recognised.
	violations []violation
	// pause is the longest that the scheduler kept a probe waiting.
	pause time.Duration
}

// A violation is a broken promise.
type violation struct{ promise, detail string }

func violated(promise, format string, args ...any) violation {
	return violation{promise, fmt.Sprintf(format, args...)}
}
