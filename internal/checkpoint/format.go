// Package checkpoint is the file in which a cache keeps its contents between runs,
// and the directory that holds it. It knows nothing of what may be trusted.
//
// Format 1, in which fixed-size numbers are big-endian:
//
//	"metacache checkpoint\n", and the format as a uint32
//	the sections' records, back to back
//	the Index, as JSON
//	the length of that JSON, and its CRC-32C, as uint32s
//
// A record is a key's length and bytes, and the revision that created it. Unless that
// is zero, which makes the record just a name, the revision that modified it follows,
// then its lease, and its value's length and bytes. Those numbers are unsigned varints.
package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/metacache/metacache/store"
)

const (
	magic       = "metacache checkpoint\n"
	format      = 1
	headerSize  = int64(len(magic) + 4)
	trailerSize = 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errDamaged = errors.New("it is damaged or cut short")
)

// An Index describes a checkpoint. Keys are bytes here, since they need not be UTF-8.
type Index struct {
	Prefix  []byte `json:"prefix"`
	Cluster string `json:"cluster,omitempty"`
	// Revision is that of the newest mirrors, which have every write that was
	// committed before Confirmed.
	Revision  store.Revision `json:"revision"`
	Confirmed time.Time      `json:"confirmed"`
	Written   time.Time      `json:"written"`
	Sections  []Section      `json:"sections"`
}

// A Kind says what a section holds.
type Kind string

const (
	// Mirror is every key under a prefix, with only the names of those that the
	// mirror's filter rejected.
	Mirror Kind = "mirror"
	// SingleKey is a Mirror of one key.
	SingleKey Kind = "key"
	// Map is the names of the keys that maps on a prefix held, the most used first.
	Map Kind = "map"
)

// A Section is the records of one collection.
type Section struct {
	Kind     Kind           `json:"kind"`
	Prefix   []byte         `json:"prefix"`   // which its records' keys leave out
	Revision store.Revision `json:"revision"` // at which it was true
	Used     time.Time      `json:"used"`     // when its collection was last open
	// Sum stands for the set of a Map's keys, to tell whether that has changed.
	Sum uint32 `json:"sum,omitempty"`

	// Set by the Writer.
	Names int64  `json:"names"` // how many records are just names
	Size  int64  `json:"size"`
	CRC   uint32 `json:"crc32c"`

	offset int64
}

// ReadIndex checks every byte of a checkpoint, and returns its index.
func ReadIndex(r io.ReaderAt, size int64) (Index, error) {
	var index Index
	header, trailer := make([]byte, headerSize), make([]byte, trailerSize)
	if size < headerSize+trailerSize {
		return index, errDamaged
	}
	if _, err := r.ReadAt(header, 0); err != nil {
		return index, err
	}
	if string(header[:len(magic)]) != magic {
		return index, errors.New("it is damaged, or no checkpoint")
	}
	if found := binary.BigEndian.Uint32(header[len(magic):]); found != format {
		return index, fmt.Errorf("it has format %d, and this release reads format %d", found, format)
	}
	if _, err := r.ReadAt(trailer, size-trailerSize); err != nil {
		return index, err
	}
	end := size - trailerSize - int64(binary.BigEndian.Uint32(trailer)) // of the sections
	if end < headerSize {
		return index, errDamaged
	}
	encoded := io.NewSectionReader(r, end, size-trailerSize-end)
	if err := checkSum(encoded, binary.BigEndian.Uint32(trailer[4:])); err != nil {
		return index, err
	}
	if err := json.NewDecoder(io.NewSectionReader(encoded.Outer())).Decode(&index); err != nil {
		return Index{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	offset := headerSize
	for i := range index.Sections {
		s := &index.Sections[i]
		if s.Size < 0 || s.Size > end-offset {
			return Index{}, errDamaged
		}
		s.offset, offset = offset, offset+s.Size
		if err := checkSum(s.bytes(r), s.CRC); err != nil {
			return Index{}, err
		}
	}
	if offset != end {
		return Index{}, errDamaged
	}
	return index, nil
}

func (s Section) bytes(r io.ReaderAt) io.Reader { return io.NewSectionReader(r, s.offset, s.Size) }

func checkSum(r io.Reader, want uint32) error {
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, r); err != nil {
		return err
	}
	if sum.Sum32() != want {
		return errDamaged
	}
	return nil
}
