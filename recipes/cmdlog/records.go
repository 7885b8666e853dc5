package cmdlog

import (
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

// The keys under a log's prefix.
const (
	headKey     = "head"
	progressKey = "progress"
	snapshotKey = "snapshot"

	logPrefix     = "log/"
	logEnd        = "log0" // the first key after logPrefix
	effectsPrefix = "effects/"
	partsPrefix   = "parts/"
)

// A position is where a command is stored. Commands are grouped in segments,
// each named by the number of its first, so that one operation deletes many.
type position struct {
	ID      ID     `json:"id"`
	Segment uint64 `json:"segment"`
}

func (p position) key() string { return logPrefix + segmentName(p.Segment) + "/" + p.ID.sortable() }

func segmentName(segment uint64) string { return fmt.Sprintf("%020d", segment) }

func effectsKey(id ID) string { return effectsPrefix + id.sortable() }

func partKey(id ID, n int) string { return fmt.Sprintf("%s%s/%010d", partsPrefix, id.sortable(), n) }

// A headRecord names the last command. Every append swaps it, which orders them.
type headRecord struct {
	record.Header
	position
	Sealed bool `json:"sealed"` // the next command begins a segment
}

type commandRecord struct {
	record.Header
	position
	Command []byte `json:"command"`
}

// An effectsRecord holds one command's effects until all of them are done.
type effectsRecord struct {
	record.Header
	ID      ID       `json:"id"`
	Effects [][]byte `json:"effects"`
}

// A progressRecord counts the effects that are done of a command that has more.
type progressRecord struct {
	record.Header
	ID   ID   `json:"id"`
	Done uint `json:"done"`
}

// A snapshotRecord describes the parts that hold the state after a command.
type snapshotRecord struct {
	record.Header
	position
	Parts  int    `json:"parts"`
	SHA256 string `json:"sha256"`
}

var (
	headCodec     = record.Codec[headRecord]()
	commandCodec  = record.Codec[commandRecord]()
	effectsCodec  = record.Codec[effectsRecord]()
	progressCodec = record.Codec[progressRecord]()
	snapshotCodec = record.Codec[snapshotRecord]()
)

// A getter reads the log's keys, in a view or in a transaction.
type getter interface {
	Get(key string) (*cache.Entry[[]byte], error)
}

// get returns the record at key, or the zero record if there is none.
func get[T any](from getter, codec cache.Codec[T], key string) (T, error) {
	var zero T
	e, err := from.Get(key)
	if errors.Is(err, cache.ErrNotFound) {
		return zero, nil
	} else if err != nil {
		return zero, err
	}
	return parse(codec, e)
}

func parse[T any](codec cache.Codec[T], e *cache.Entry[[]byte]) (T, error) {
	v, err := codec.Decode(e.Key(), e.Value())
	if err != nil {
		err = unreadable(e.Key(), err)
	}
	return v, err
}

func put[T any](keys cache.TxCollection[[]byte], codec cache.Codec[T], key string, v T) error {
	data, err := codec.Encode(key, v, nil)
	if err != nil {
		return err
	}
	return keys.Put(key, data)
}

// unreadable keeps only the text of cause: an error that Apply returned for an
// old command must not pass for the rejection of a new one.
func unreadable(key string, cause error) error {
	return fmt.Errorf("%w at %q: %s", ErrUnreadable, key, cause.Error())
}
