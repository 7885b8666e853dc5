package spool

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"iter"

	"github.com/metacache/metacache/store"
)

// appendRecord appends seven varints, the key and the value. No other process reads them.
func appendRecord(b []byte, r Record) []byte {
	var nameOnly int64
	if r.NameOnly {
		nameOnly = 1
	}
	for _, n := range [...]int64{int64(len(r.Key)), int64(len(r.Value)), int64(r.Created), int64(r.Modified), int64(r.Lease), nameOnly, r.Tag} {
		b = binary.AppendVarint(b, n)
	}
	return append(append(b, r.Key...), r.Value...)
}

func readRecord(in *bufio.Reader) (r Record, err error) {
	var n [7]int64
	for i := range n {
		n[i], err = binary.ReadVarint(in)
		if err != nil {
			return r, err
		}
	}
	data := make([]byte, n[0]+n[1])
	_, err = io.ReadFull(in, data)
	r.Key, r.Value = string(data[:n[0]]), data[n[0]:]
	r.Created, r.Modified, r.Lease, r.NameOnly, r.Tag = store.Revision(n[2]), store.Revision(n[3]), store.LeaseID(n[4]), n[5] == 1, n[6]
	return r, err
}

func readRecords(section *io.SectionReader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		in := bufio.NewReaderSize(io.NewSectionReader(section.Outer()), 16<<10)
		for {
			if _, err := in.Peek(1); err == io.EOF {
				return
			}
			r, err := readRecord(in)
			if err != nil {
				err = fmt.Errorf("reading a temporary file: %w", err)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}
