package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/metacache/metacache/store"
)

// Requests go as unnamed statements, with binary arguments and results. That is one round
// trip, leaves nothing in the session, and does not depend on how the pool is configured.

var (
	binaryFormat = []int16{pgtype.BinaryFormatCode}
	errMalformed = errors.New("postgres: the schema's routines gave a malformed answer")
)

func number[T ~int64 | ~int](n T) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func boolean(b bool) []byte {
	if b {
		return []byte{1}
	}
	return []byte{0}
}

// An array collects the elements of an int8[] or a bytea[].
type array struct {
	length   uint32
	elements []byte
}

func addNumber[T ~int64 | ~int](a *array, n T) {
	a.length++
	a.elements = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(a.elements, 8), uint64(n))
}

func addBytes[T string | []byte](a *array, b T) {
	a.length++
	a.elements = append(binary.BigEndian.AppendUint32(a.elements, uint32(len(b))), b...)
}

func (a *array) numbers() []byte { return a.encode(pgtype.Int8OID) }
func (a *array) bytes() []byte   { return a.encode(pgtype.ByteaOID) }

func (a *array) encode(elementType uint32) []byte {
	const dimensions, hasNulls, lowerBound = 1, 0, 1
	b := make([]byte, 0, 20+len(a.elements))
	for _, n := range [...]uint32{dimensions, hasNulls, elementType, a.length, lowerBound} {
		b = binary.BigEndian.AppendUint32(b, n)
	}
	return append(b, a.elements...)
}

// decodeNumbers returns the elements of an int8[] of any shape. NULL has none.
func decodeNumbers(b []byte) ([]int64, error) {
	if b == nil {
		return nil, nil
	}
	if len(b) < 12 {
		return nil, errMalformed
	}
	header := 12 + 8*int(binary.BigEndian.Uint32(b))
	if len(b) < header || (len(b)-header)%12 != 0 {
		return nil, errMalformed
	}
	numbers := make([]int64, 0, (len(b)-header)/12)
	for b = b[header:]; len(b) > 0; b = b[12:] {
		numbers = append(numbers, int64(binary.BigEndian.Uint64(b[4:])))
	}
	return numbers, nil
}

// A link is a connection, and the server that it is believed to lead to.
type link struct {
	conn   *pgconn.PgConn
	server *server
	quoted string // the schema
}

// statement returns the text that calls a routine with some arguments and some results.
func (l link) statement(verb, routine string, args, results int) string {
	var b strings.Builder
	b.WriteString(verb + l.quoted + "." + routine + "($1")
	for i := 2; i <= args; i++ {
		b.WriteString(",$")
		b.WriteString(strconv.Itoa(i))
	}
	b.WriteString(strings.Repeat(",NULL", results) + ")")
	return b.String()
}

// write calls a procedure that has some results, which are arrays of numbers. The first of them
// must have a certain length.
func (l link) write(ctx context.Context, procedure string, results, length int, args ...[]byte) ([][]int64, error) {
	args = append([][]byte{[]byte(l.quoted + ", pg_temp"), number(l.server.incarnation)}, args...)
	return l.numbers(ctx, l.statement("CALL ", procedure, len(args), results), results, length, args...)
}

// numbers runs a statement that returns one row of arrays. The first must have a certain length.
func (l link) numbers(ctx context.Context, sql string, columns, length int, args ...[]byte) ([][]int64, error) {
	result := l.conn.ExecParams(ctx, sql, args, nil, binaryFormat, binaryFormat)
	var arrays [][]int64
	for result.NextRow() {
		for _, column := range result.Values() {
			numbers, err := decodeNumbers(column)
			if err == nil {
				arrays = append(arrays, numbers)
			}
		}
	}
	if _, err := result.Close(); err != nil {
		return nil, err
	}
	if len(arrays) != columns || len(arrays[0]) != length {
		return nil, errMalformed
	}
	return arrays, nil
}

// A mark is a point in one history. The tag tells it from the same revision of another.
type mark struct {
	revision store.Revision
	tag      int64
}

// A page is the answer of a function that reads.
type page struct {
	kvs  []store.KeyValue
	at   mark
	full bool // so there may be more of the revision at
	more bool // whether there may be more of that revision or of later ones
}

// read calls a function of sql/3-read.sql.
func (l link) read(ctx context.Context, function string, args ...[]byte) (p page, err error) {
	args = append([][]byte{number(l.server.incarnation)}, args...)
	result := l.conn.ExecParams(ctx, l.statement("SELECT * FROM ", function, len(args), 0), args, nil, binaryFormat, binaryFormat)
	var last []int64
	for err == nil && result.NextRow() {
		switch row := result.Values(); {
		case len(row) != 5 || len(row[2]) != 8 || len(row[3]) != 8 || len(row[4]) != 8:
			err = errMalformed
		case row[0] == nil:
			last, err = decodeNumbers(row[1])
		default:
			p.kvs = append(p.kvs, store.KeyValue{
				Key:      string(row[0]),
				Value:    append([]byte(nil), row[1]...),
				Created:  store.Revision(binary.BigEndian.Uint64(row[2])),
				Modified: store.Revision(binary.BigEndian.Uint64(row[3])),
				Lease:    store.LeaseID(binary.BigEndian.Uint64(row[4])),
			})
		}
	}
	if _, err := result.Close(); err != nil {
		return page{}, err
	}
	if err != nil || len(last) != 3 || last[2] == 1 && len(p.kvs) == 0 {
		return page{}, errMalformed
	}
	p.at, p.full, p.more = mark{store.Revision(last[0]), last[1]}, last[2] == 1, last[2] != 0
	return p, nil
}

// pastAllKeys sorts after every key that can be stored.
var pastAllKeys = strings.Repeat("\xff", limits.MaxKeyBytes+1)

// rangeEnd returns the least string that sorts after every key in r.
func rangeEnd(r store.Range) string {
	if !r.Prefix {
		return r.Key + "\x00"
	}
	for i := len(r.Key) - 1; i >= 0; i-- {
		if r.Key[i] != 0xff {
			return r.Key[:i] + string([]byte{r.Key[i] + 1})
		}
	}
	return pastAllKeys
}
