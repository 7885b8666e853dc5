package spool

import (
	"bufio"
	"encoding/binary"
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

// readAhead is the size of each run's buffer, and of the largest value that a merge holds for it.
const readAhead = 16 << 10

// readRecord reads from in, which buffers file. It leaves a large value there, for load.
func readRecord(in *bufio.Reader, file *io.SectionReader) (r Record, err error) {
	var n [7]int64
	for i := range n {
		n[i], err = binary.ReadVarint(in)
		if err != nil {
			return r, err
		}
	}
	var skipped int64
	if n[1] > readAhead {
		skipped = n[1]
	}
	data := make([]byte, n[0]+n[1]-skipped)
	_, err = io.ReadFull(in, data)
	if err == nil && skipped > 0 {
		end, _ := file.Seek(skipped-int64(in.Buffered()), io.SeekCurrent) // which fails only before the start
		in.Reset(file)
		r.unread = io.NewSectionReader(file, end-skipped, skipped)
	}
	r.Key, r.Value = string(data[:n[0]]), data[n[0]:]
	r.Created, r.Modified, r.Lease, r.NameOnly, r.Tag = store.Revision(n[2]), store.Revision(n[3]), store.LeaseID(n[4]), n[5] == 1, n[6]
	return r, err
}

// load reads the value, if readRecord left it.
func (r *Record) load() (err error) {
	if r.unread != nil {
		r.Value = make([]byte, r.unread.Size())
		_, err = io.ReadFull(r.unread, r.Value)
		r.unread = nil
	}
	return err
}

func readRun(from io.ReaderAt, run run) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		file := io.NewSectionReader(from, run.start, run.end-run.start)
		in := bufio.NewReaderSize(file, readAhead)
		for {
			if _, err := in.Peek(1); err == io.EOF {
				return
			}
			r, err := readRecord(in, file)
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}
