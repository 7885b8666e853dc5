// Package record stores the recipes' own records: JSON objects whose "format"
// member says which version of the layout they have.
package record

import (
	"fmt"

	"github.com/metacache/metacache/cache"
)

// Format is the version that this release writes, and the newest that it reads.
const Format = 1

// A Header is embedded, first, in every record.
type Header struct {
	Format int `json:"format"`
}

func (h *Header) header() *Header { return h }

// A Pointer points to a struct that embeds a Header.
type Pointer[T any] interface {
	*T
	header() *Header
}

// Codec returns the codec of a record type. It sets the format when it writes,
// and refuses to read a record of any other.
func Codec[T any, P Pointer[T]]() cache.Codec[T] {
	return codec[T, P]{cache.JSON[T](), cache.JSON[Header]()}
}

type codec[T any, P Pointer[T]] struct {
	body cache.Codec[T]
	head cache.Codec[Header]
}

func (c codec[T, P]) Decode(key string, data []byte) (T, error) {
	v, err := c.body.Decode(key, data)
	h := *P(&v).header()
	if err != nil {
		// A newer layout need not fit this one, and its version is the real cause.
		h, _ = c.head.Decode(key, data)
		if h.Format <= Format {
			return v, err
		}
	}
	if h.Format != Format {
		var zero T
		return zero, fmt.Errorf("the record has format %d, and this release reads format %d", h.Format, Format)
	}
	return v, nil
}

func (c codec[T, P]) Encode(key string, v T, prev []byte) ([]byte, error) {
	P(&v).header().Format = Format
	return c.body.Encode(key, v, prev)
}
