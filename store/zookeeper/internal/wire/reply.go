package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// maxReply is the most that a server can put in one message. A client cannot ask for
// part of a list of children, so a lower limit would lock it out of a large directory.
const maxReply = math.MaxInt32

// ErrProtocol means that a peer sent what no ZooKeeper server should, or too much.
var ErrProtocol = errors.New("not a usable ZooKeeper message")

// A Reply answers a [Request].
type Reply struct {
	// Zxid is the last transaction that the server had applied: for a transaction,
	// its own. The events of all up to it came before the reply, and no others.
	Zxid    int64
	Code    Code
	Results []Result // one for each operation of a transaction or read, if Code is OK
	Paths   []string // for GetEphemerals
	Size    int      // in bytes
}

// Failure returns the first operation that failed and its code, or OK. The index
// is -1 if the request failed as a whole.
func (r Reply) Failure() (int, Code) {
	for i := range r.Results {
		if code := r.Results[i].Code; code != OK {
			return i, code
		}
	}
	return -1, r.Code
}

// A Result answers one operation.
type Result struct {
	Code     Code
	Data     []byte // nil for null, which differs from empty
	Stat     Stat   // after GetData and SetData
	Children []string
}

// A Stat is what ZooKeeper records about a node.
type Stat struct {
	Czxid, Mzxid int64
	Owner        int64 // the session of an ephemeral node
	Version      int32 // counts writes since the creation
	Children     int32
	Ctime        int64 // when it was created, in milliseconds
	Pzxid        int64 // of the last creation or deletion of a child
	// ChildChanges counts the creations and deletions of children. It may wrap around.
	ChildChanges int32
}

// An EventType says what happened to a node.
type EventType int32

// The events of a recursive watch.
const (
	Created EventType = 1
	Deleted EventType = 2
	Changed EventType = 3
)

// An Event reports a change, without its data.
type Event struct {
	Type EventType
	Path string
}

// A Session is what a client needs to come back to it on another connection.
type Session struct {
	ID       int64
	Password []byte
	Timeout  time.Duration
}

// readFrame reads one message, into buf if that has room.
func readFrame(r io.Reader, buf []byte, limit uint32) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint32(header[:])
	if n > limit {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrProtocol, n, limit)
	}
	// A wrong length must not exhaust memory, so a large buffer grows as its bytes arrive.
	const trustedBytes = 32 << 20
	for buf = buf[:0]; len(buf) < int(n); {
		more := min(int(n)-len(buf), max(len(buf), trustedBytes))
		buf = slices.Grow(buf, more)[:len(buf)+more]
		if _, err := io.ReadFull(r, buf[len(buf)-more:]); err != nil {
			return nil, err
		}
	}
	return buf, nil
}

// A decoder takes values off a message, and copies what it returns. After its
// first error it returns zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.rest, d.err = nil, fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.fail("a field of %d bytes, with %d left", n, len(d.rest))
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) int32() int32 {
	b := d.take(4)
	if b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (d *decoder) int64() int64 {
	b := d.take(8)
	if b != nil {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}

func (d *decoder) string() string { return string(d.take(int(d.int32()))) }

func (d *decoder) bytes() []byte {
	n := d.int32()
	if n != -1 {
		return bytes.Clone(d.take(int(n)))
	}
	return nil
}

func (d *decoder) strings() (list []string) {
	for n := d.int32(); n > 0 && d.err == nil; n-- {
		list = append(list, d.string())
	}
	return list
}

func (d *decoder) stat() (s Stat) {
	s.Czxid, s.Mzxid = d.int64(), d.int64()
	s.Ctime = d.int64()
	d.take(8) // mtime
	s.Version = d.int32()
	s.ChildChanges = d.int32()
	d.take(4) // aversion
	s.Owner = d.int64()
	d.take(4) // dataLength
	s.Children = d.int32()
	s.Pzxid = d.int64()
	return s
}

func (d *decoder) session() (s Session) {
	d.take(4) // the protocol's version
	s.Timeout = time.Duration(d.int32()) * time.Millisecond
	s.ID, s.Password = d.int64(), d.bytes()
	return s
}

func (d *decoder) header() (xid int32, r Reply) {
	r.Size = len(d.rest)
	xid = d.int32()
	r.Zxid, r.Code = d.int64(), Code(d.int32())
	return xid, r
}

func (d *decoder) event() (ev Event) {
	ev.Type = EventType(d.int32())
	d.take(4) // the connection's state
	ev.Path = d.string()
	return ev
}

// results decodes the reply to a multi or a multiRead of n operations.
func (d *decoder) results(n int) []Result {
	results := make([]Result, n)
	for i := range results {
		r, op := &results[i], d.int32()
		rest := d.take(5) // done, and a code that the body repeats
		if rest == nil || rest[0] != 0 {
			d.fail("%d results for %d operations", i, n)
			break
		}
		switch op {
		case opError:
			r.Code = Code(d.int32())
		case opCheck, opDelete:
		case opCreate:
			d.string()
		case opCreate2:
			d.string()
			r.Stat = d.stat()
		case opGetData:
			r.Data, r.Stat = d.bytes(), d.stat()
		case opSetData:
			r.Stat = d.stat()
		case opGetChildren:
			r.Children = d.strings()
		default:
			d.fail("a result of the unknown type %d", op)
		}
	}
	last := d.take(9)
	if last != nil && last[4] == 0 {
		d.fail("more results than the %d operations", n)
	}
	return results
}
