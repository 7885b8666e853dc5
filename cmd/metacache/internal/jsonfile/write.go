package jsonfile

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

// format is the version of the exports that Write makes.
const format = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is of what a line means, so it does not depend on how the JSON is spelled.
func checksum(e snapshot.Entry) string {
	sum := crc32.Update(crc32.Checksum([]byte(e.Key+"\x00"), castagnoli), castagnoli, e.Value)
	return hex.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

// Write exports s, and returns the number of keys. If it fails, it has written no trailer.
func Write(w io.Writer, s snapshot.Snapshot) (keys int64, _ error) {
	if _, err := w.Write(headerOf(s.Info).Line()); err != nil {
		return 0, err
	}
	var line Object
	for e, err := range s.Entries {
		if err != nil {
			return keys, err
		}
		line = line[:0].String("key", e.Key)
		if !e.NameOnly {
			line = line.Bytes("value", e.Value)
		}
		line = line.Version(e).String("crc", checksum(e)).Line()
		if _, err := w.Write(line); err != nil {
			return keys, err
		}
		keys++
	}
	_, err := w.Write(Object{}.Bool("end", true).Int("keys", keys).Line())
	return keys, err
}

func headerOf(info snapshot.Info) Object {
	o := Object{}.Int("metacache_export", format).String("origin", string(info.Origin)).Int("revision", int64(info.Revision))
	if info.Oldest != 0 {
		o = o.Int("oldest_revision", int64(info.Oldest)).List("newest", rangesOf(info.Newest))
	}
	o = o.List("cover", rangesOf(info.Cover))
	if info.Guessed {
		o = o.Bool("cover_guessed", true)
	}
	return o
}

func rangesOf(cover snapshot.Cover) (ranges []Object) {
	for _, r := range cover {
		name := "key"
		if r.Prefix {
			name = "prefix"
		}
		ranges = append(ranges, Object{}.String(name, r.Key))
	}
	return ranges
}
