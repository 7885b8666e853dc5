package checkpoint

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"

	"github.com/metacache/metacache/store"
)

// pageBytes is the size at which a page of records ends.
const pageBytes = 1 << 20

// Pages yields the records of a section of r, with whole keys. One that is just a name
// has no revisions. The checksum is checked again, but only after the last page, so no
// page may be trusted until the iteration has ended without an error.
func (s Section) Pages(r io.ReaderAt) iter.Seq2[[]store.KeyValue, error] {
	return func(yield func([]store.KeyValue, error) bool) {
		sum := crc32.New(castagnoli)
		in := recordReader{Reader: bufio.NewReaderSize(io.TeeReader(s.bytes(r), sum), 64<<10), limit: s.Size}
		key := append([]byte(nil), s.Prefix...)
		for in.more() {
			var page []store.KeyValue
			for size := 0; size < pageBytes && in.more(); {
				key = in.appendBytes(key[:len(s.Prefix)])
				kv := store.KeyValue{Key: string(key), Created: store.Revision(in.number())}
				if kv.Created != 0 {
					kv.Modified, kv.Lease = store.Revision(in.number()), store.LeaseID(in.number())
					kv.Value = in.appendBytes(nil)
				}
				page, size = append(page, kv), size+len(kv.Key)+len(kv.Value)+64
			}
			if in.err == nil && !yield(page, nil) {
				return
			}
		}
		if errors.Is(in.err, io.EOF) || errors.Is(in.err, io.ErrUnexpectedEOF) || in.err == nil && sum.Sum32() != s.CRC {
			in.err = errDamaged
		}
		if in.err != nil {
			yield(nil, in.err)
		}
	}
}

// A recordReader keeps its first error, and reads zeros from then on.
type recordReader struct {
	*bufio.Reader
	limit int64 // on a length
	err   error
}

func (r *recordReader) more() bool {
	if r.err != nil {
		return false
	}
	_, err := r.Peek(1)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return err == nil
}

func (r *recordReader) number() (n uint64) {
	if r.err == nil {
		n, r.err = binary.ReadUvarint(r)
	}
	return n
}

func (r *recordReader) appendBytes(to []byte) []byte {
	n := r.number()
	if n > uint64(r.limit) {
		r.err = cmp.Or(r.err, errDamaged)
	}
	if r.err != nil {
		return to
	}
	to = append(to, make([]byte, n)...)
	_, r.err = io.ReadFull(r, to[len(to)-int(n):])
	return to
}
