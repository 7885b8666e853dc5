// Package wire speaks as much of ZooKeeper's client protocol as the store needs.
//
// Unlike other Go clients it hands over each reply's zxid, in stream order with the
// watch events, and it has addWatch and multiRead. It never reconnects and never
// sends a request twice. The records are those of zookeeper.jute in ZooKeeper's source.
package wire

import "encoding/binary"

// Operation codes, from ZooDefs.OpCode.
const (
	opError       = -1
	opCreate      = 1
	opDelete      = 2
	opGetData     = 4
	opSetData     = 5
	opGetChildren = 8
	opPing        = 11
	opCheck       = 13
	opMulti       = 14
	opCreate2     = 15
	opMultiRead   = 22
	opAuth        = 100
	opEphemerals  = 103
	opAddWatch    = 106
	opClose       = -11
)

// requestHeader is the size of what comes before a request's body.
const requestHeader = 8

// AnyVersion matches every version of a node.
const AnyVersion = -1

// An ACL grants permissions on a node to an identity.
type ACL struct {
	Perms      int32
	Scheme, ID string
}

// A Request is one message to a server.
type Request struct {
	op      int32
	body    encoder
	results int // how many its reply must hold
}

// Size returns the number of bytes in r, without its header.
func (r Request) Size() int { return len(r.body) }

// Ping asks only for the zxid that the server has applied.
func Ping() Request { return Request{op: opPing} }

// PaddedPing is a ping of size bytes, header included. A server ignores the padding,
// but hangs up if size is over its jute.maxbuffer.
func PaddedPing(size int) Request {
	return Request{op: opPing, body: make(encoder, size-requestHeader)}
}

// GetEphemerals lists the ephemeral nodes of the session that sends it.
func GetEphemerals() Request { return Request{op: opEphemerals, body: encoder(nil).string("/")} }

// CloseSession ends the session, and so deletes its ephemeral nodes.
func CloseSession() Request { return Request{op: opClose} }

// WatchTree asks for an event for each change at or below path, for as long as
// the connection lasts. The path need not exist.
func WatchTree(path string) Request {
	const persistentRecursive = 1
	return Request{op: opAddWatch, body: encoder(nil).string(path).int32(persistentRecursive)}
}

// Digest authenticates the connection.
func Digest(user, password string) Request {
	return Request{op: opAuth, body: encoder(nil).int32(0).string("digest").string(user + ":" + password)}
}

// GetData reads the data and the stat of each of paths, all at one zxid.
func GetData(paths []string) Request { return multiRead(opGetData, paths) }

// GetChildren lists each of paths, all at one zxid.
func GetChildren(paths []string) Request { return multiRead(opGetChildren, paths) }

func multiRead(op int32, paths []string) Request {
	var e encoder
	for _, path := range paths {
		e = e.multiHeader(op, false).string(path).bool(false) // sets no watch
	}
	return Request{op: opMultiRead, body: e.multiHeader(opError, true), results: len(paths)}
}

// A Multi builds a transaction. Even an empty one goes through a quorum.
type Multi struct {
	body    encoder
	paths   []string
	creates int
}

func (m *Multi) add(op int32, path string) encoder {
	if m.body == nil { // room for a usual transaction
		m.body, m.paths = make(encoder, 0, 512), make([]string, 0, 4)
	}
	m.paths = append(m.paths, path)
	return m.body.multiHeader(op, false).string(path)
}

// Check requires that path exists at a version.
func (m *Multi) Check(path string, version int32) { m.body = m.add(opCheck, path).int32(version) }

// Delete removes path, which must exist and have no children.
func (m *Multi) Delete(path string) { m.body = m.add(opDelete, path).int32(AnyVersion) }

// SetData writes path, which must exist. Nil data is stored as null.
func (m *Multi) SetData(path string, data []byte) {
	m.body = m.add(opSetData, path).bytes(data).int32(AnyVersion)
}

// Create makes path, whose parent must exist. An ephemeral node belongs to the
// session that sends the transaction.
func (m *Multi) Create(path string, data []byte, acl []ACL, ephemeral bool) {
	e := m.add(opCreate, path).bytes(data).int32(int32(len(acl)))
	for _, a := range acl {
		e = e.int32(a.Perms).string(a.Scheme).string(a.ID)
	}
	var flags int32
	if ephemeral {
		flags = 1
	}
	m.body = e.int32(flags)
	m.creates++
}

// Paths returns the path of each operation so far.
func (m *Multi) Paths() []string { return m.paths }

// Creates returns how many of the operations are creations.
func (m *Multi) Creates() int { return m.creates }

// Size returns the number of bytes that count against the server's jute.maxbuffer.
func (m *Multi) Size() int {
	const lastMultiHeader = 9
	return requestHeader + len(m.body) + lastMultiHeader
}

// Request returns the finished transaction.
func (m *Multi) Request() Request {
	return Request{op: opMulti, body: m.body.multiHeader(opError, true), results: len(m.paths)}
}

// An encoder appends values in Jute's binary format.
type encoder []byte

func (e encoder) int32(v int32) encoder   { return binary.BigEndian.AppendUint32(e, uint32(v)) }
func (e encoder) int64(v int64) encoder   { return binary.BigEndian.AppendUint64(e, uint64(v)) }
func (e encoder) string(s string) encoder { return append(e.int32(int32(len(s))), s...) }

func (e encoder) bool(v bool) encoder {
	if v {
		return append(e, 1)
	}
	return append(e, 0)
}

func (e encoder) bytes(b []byte) encoder {
	if b == nil {
		return e.int32(-1)
	}
	return append(e.int32(int32(len(b))), b...)
}

func (e encoder) multiHeader(op int32, done bool) encoder { return e.int32(op).bool(done).int32(-1) }
