package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/writer"
)

// A batch is the body of an append. Registering a writer returns its first.
type batch struct {
	Writer   string   `json:"writer"`
	Epoch    int64    `json:"epoch"`
	Sequence uint64   `json:"sequence"`
	Records  []string `json:"records,omitempty"`
}

// batchBody is a batch in which what is missing can be told from what is zero.
type batchBody struct {
	batch
	Sequence *uint64   `json:"sequence"`
	Records  []*string `json:"records"`
}

// A copied is a record on disk. A restore of the store can give its offset to
// another record, so it is trusted only while the cache has followed the store
// without a break.
type copied struct {
	Generation string `json:"generation"`
	Record     string `json:"record"`
}

type appended struct {
	Duplicate bool `json:"duplicate"`
	// Offset is that of the first record. It is not known for a duplicate.
	Offset *int64 `json:"offset,omitempty"`
}

// maxBatch leaves room in one transaction for the offset and the sequence number.
const maxBatch = 100

func (b *broker) registerWriter(r *request, _ none) (batch, error) {
	first, err := b.writers.Register(r.ctx, r.PathValue("writer"))
	return batch{Writer: first.Writer, Epoch: first.Epoch, Sequence: first.Sequence}, err
}

func (r *request) partitionKey() string { return fmt.Sprint(r.key("db", "table"), "/", r.partition) }

func (r *request) noPartition(err error) error {
	return named("partition", fmt.Sprint(r.PathValue("table"), "/", r.partition), err)
}

func recordName(offset int64) string { return fmt.Sprintf("%019d", offset) }

// appendRecords commits the records, the partition's end and the writer's
// sequence number in one transaction.
func (b *broker) appendRecords(r *request, in batchBody) (appended, error) {
	switch {
	case in.Writer == "" || in.Epoch <= 0 || in.Sequence == nil:
		return appended{}, fmt.Errorf("%w: writer, epoch and sequence are required: POST /writers/{name} gives them", errBadRequest)
	case slices.Contains(in.Records, nil):
		return appended{}, fmt.Errorf("%w: a record is null", errBadRequest)
	case len(in.Records) > maxBatch:
		return appended{}, fmt.Errorf("%w: %d records, and a batch holds %d", cache.ErrTooLarge, len(in.Records), maxBatch)
	}
	if err := checkName("writer", in.Writer); err != nil {
		return appended{}, err
	}
	key := r.partitionKey()
	var first int64
	_, err := b.writers.Apply(r.ctx, writer.Batch{Writer: in.Writer, Epoch: in.Epoch, Sequence: *in.Sequence}, func(tx *cache.Tx) error {
		if _, err := b.partitions.In(tx).Get(key); err != nil {
			return err
		}
		return b.ends.In(tx).Upsert(key, func(end int64, _ bool) (_ int64, err error) {
			first = end
			for _, record := range in.Records {
				err = errors.Join(err, b.records.In(tx).Put(key+"/"+recordName(end), *record))
				end++
			}
			return end, err
		})
	}, b.sameTable(r))
	if errors.Is(err, writer.ErrDuplicate) {
		return appended{Duplicate: true}, nil
	}
	return appended{Offset: &first}, r.noPartition(err)
}

type fetched struct {
	Records []string `json:"records"`
	End     int64    `json:"end"`
}

// readRecords serves from the partition's directory, and copies into it from the
// store whatever it lacks.
func (b *broker) readRecords(r *request, _ none) (fetched, error) {
	key, generation := r.partitionKey(), fmt.Sprint(b.started.UnixNano(), "-", b.cache.Stats().Reloads)
	partition, err := b.partitions.Get(r.ctx, key)
	if err != nil {
		return fetched{}, r.noPartition(err)
	}
	if _, err := b.getTable(r, none{}); err != nil {
		return fetched{}, err
	}
	out := fetched{Records: []string{}}
	if e, err := b.ends.Get(r.ctx, key); err == nil {
		out.End = e.Value()
	} else if !errors.Is(err, cache.ErrNotFound) {
		return out, err
	}

	dir := b.dirs.Path(key, partition.Created())
	var lacking []int64
	var keys []string
	for offset := r.offset; offset < out.End && offset-r.offset < r.limit; offset++ {
		var c copied
		if data, err := os.ReadFile(filepath.Join(dir, recordName(offset))); err != nil || json.Unmarshal(data, &c) != nil || c.Generation != generation {
			lacking, keys = append(lacking, offset), append(keys, key+"/"+recordName(offset))
		}
		out.Records = append(out.Records, c.Record)
	}
	entries, err := b.records.GetMany(r.ctx, keys...)
	if err != nil {
		return out, err
	}
	// Reads never go back in time, so all that was read is of this incarnation
	// if it is still there.
	if now, err := b.partitions.Get(r.ctx, key); err != nil || now.Created() != partition.Created() {
		return out, fmt.Errorf("%w: %w", cache.ErrConflict, errTableGone)
	}
	for i, e := range entries {
		if e == nil {
			return out, fmt.Errorf("the store has lost record %d", lacking[i])
		}
		out.Records[lacking[i]-r.offset] = e.Value()
		// The copy can be made later, as it must be if the directory is not there yet.
		data, _ := json.Marshal(copied{generation, e.Value()})
		_ = replaceFile(filepath.Join(dir, recordName(lacking[i])), data)
	}
	return out, nil
}

// replaceFile writes a file so that a crash of the process leaves the old
// contents or the new.
func replaceFile(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}
