package state

import (
	"unsafe"

	"github.com/metacache/metacache/internal/table"
)

// A hashIndex is a table whose nodes are the starts of entries.
type hashIndex struct{ table.Table }

func headerOf(n *table.Node) *Header { return (*Header)(unsafe.Pointer(n)) }

func (x *hashIndex) header(key string) *Header { return headerOf(x.Get(key)) }

func (x *hashIndex) headers(yield func(*Header) bool) {
	x.All(func(n *table.Node) bool { return yield(headerOf(n)) })
}
