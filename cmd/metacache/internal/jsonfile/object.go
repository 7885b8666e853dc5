// Package jsonfile writes exports, and reads both those and what etcdctl prints as JSON.
//
// An export in format 1 is JSON Lines: a header, a line for each key, and a trailer.
//
//	{"metacache_export":1,"origin":"store","revision":7,"cover":[{"prefix":"/app/"}]}
//	{"key":"/app/a","value":"text","created":2,"modified":7,"crc":"6f2a91c4"}
//	{"end":true,"keys":1}
//
// Bytes that are not text are in a field whose name ends in _base64. A number that jq would
// round is a string. The crc is the CRC-32C of the key, a zero byte and the value.
package jsonfile

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

// maxExact is the largest number that survives a trip through a float64.
const maxExact = 1 << 53

// An Object is the fields of a JSON object so far. It has only printable characters, so it
// is safe to show on a terminal. encoding/json would let C1 and bidi controls through.
type Object []byte

func (o Object) name(name string) Object {
	if len(o) == 0 {
		o = append(o, '{')
	} else {
		o = append(o, ',')
	}
	return append(append(append(o, '"'), name...), '"', ':')
}

// Line returns the finished object and a line end. It must have a field.
func (o Object) Line() []byte { return append(o, '}', '\n') }

// Bool adds a boolean.
func (o Object) Bool(name string, b bool) Object { return strconv.AppendBool(o.name(name), b) }

// Int adds a number, as a string if a float64 cannot hold it.
func (o Object) Int(name string, n int64) Object {
	if n > maxExact {
		return o.String(name, strconv.FormatInt(n, 10))
	}
	return strconv.AppendInt(o.name(name), n, 10)
}

// List adds an array of objects.
func (o Object) List(name string, items []Object) Object {
	o = append(o.name(name), '[')
	for i, item := range items {
		if i > 0 {
			o = append(o, ',')
		}
		o = append(append(o, item...), '}')
	}
	return append(o, ']')
}

// String adds s, or if it is not UTF-8, the field name_base64.
func (o Object) String(name, s string) Object {
	if !utf8.ValidString(s) {
		return o.base64(name, []byte(s))
	}
	o = append(o.name(name), '"')
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			o = append(o, '\\', byte(r))
		case ' ' <= r && r <= '~':
			o = append(o, byte(r))
		case r == '\n':
			o = append(o, `\n`...)
		case r == '\t':
			o = append(o, `\t`...)
		case unicode.IsPrint(r):
			o = utf8.AppendRune(o, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				o = fmt.Appendf(o, `\u%04x`, unit)
			}
		}
	}
	return append(o, '"')
}

// Bytes adds b as a string if it is text, and otherwise as the field name_base64.
func (o Object) Bytes(name string, b []byte) Object {
	if bytes.IndexByte(b, 0) >= 0 {
		return o.base64(name, b)
	}
	return o.String(name, string(b))
}

func (o Object) base64(name string, b []byte) Object {
	return append(base64.StdEncoding.AppendEncode(append(o.name(name+"_base64"), '"'), b), '"')
}

// Version adds e's revisions and its session, or says that they are unknown.
func (o Object) Version(e snapshot.Entry) Object {
	if e.NameOnly {
		return o.Bool("name_only", true)
	}
	o = o.Int("created", int64(e.Created)).Int("modified", int64(e.Modified))
	if e.OnSession() {
		o = o.String("session", strconv.FormatUint(uint64(e.Lease), 16))
	}
	return o
}
