package checkpoint

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"iter"

	"github.com/metacache/metacache/store"
)

// A Writer streams a checkpoint, holding one record at a time.
type Writer struct {
	out      *bufio.Writer // which keeps its first error
	offset   int64
	sections []Section
}

// NewWriter begins a checkpoint.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, 256<<10), offset: headerSize, sections: []Section{}}
	_, _ = w.out.Write(binary.BigEndian.AppendUint32([]byte(magic), format))
	return w
}

// Add writes a section. The keys of its records leave out its prefix, and a record with
// no Created revision is just a name. It keeps none of them.
func (w *Writer) Add(s Section, records iter.Seq[store.KeyValue]) error {
	s.Names, s.Size, s.CRC = 0, 0, 0
	var record []byte
	for kv := range records {
		record = append(binary.AppendUvarint(record[:0], uint64(len(kv.Key))), kv.Key...)
		record = binary.AppendUvarint(record, uint64(kv.Created))
		if kv.Created == 0 {
			s.Names++
		} else {
			record = binary.AppendUvarint(record, uint64(kv.Modified))
			record = binary.AppendUvarint(record, uint64(kv.Lease))
			record = append(binary.AppendUvarint(record, uint64(len(kv.Value))), kv.Value...)
		}
		if _, err := w.out.Write(record); err != nil {
			return err
		}
		s.Size, s.CRC = s.Size+int64(len(record)), crc32.Update(s.CRC, castagnoli, record)
	}
	w.note(s)
	return nil
}

// Copy writes a section of the checkpoint from. If that turns out to be damaged, it
// fails with an error for which IsDamage is true.
func (w *Writer) Copy(s Section, from io.ReaderAt) error {
	if err := checkSum(io.TeeReader(s.bytes(from), w.out), s.CRC); err != nil {
		return err
	}
	w.note(s)
	return nil
}

// IsDamage reports whether err says that a checkpoint is not as it was written.
func IsDamage(err error) bool { return errors.Is(err, errDamaged) }

func (w *Writer) note(s Section) {
	s.offset, w.offset = w.offset, w.offset+s.Size
	w.sections = append(w.sections, s)
}

// Finish ends the checkpoint with index, and returns that with the sections.
func (w *Writer) Finish(index Index) (Index, error) {
	index.Sections = w.sections
	encoded, err := json.Marshal(index)
	if err != nil {
		return index, err
	}
	trailer := binary.BigEndian.AppendUint32(nil, uint32(len(encoded)))
	trailer = binary.BigEndian.AppendUint32(trailer, crc32.Checksum(encoded, castagnoli))
	_, _ = w.out.Write(append(encoded, trailer...))
	return index, w.out.Flush()
}
