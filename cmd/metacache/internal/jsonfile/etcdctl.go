package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

// An etcdctlDump is the output of etcdctl get -w json, as it is being read.
type etcdctlDump struct {
	add       Add
	keys      number
	hasValues bool
	directory string // the longest prefix that all keys have, and that is empty or ends in a slash
}

func (dump *etcdctlDump) readKeys(d *decoder) error {
	open, err := d.Token()
	switch {
	case err != nil:
		return at(d.line(), err)
	case open == nil:
		return nil
	case open != json.Delim('['):
		return errUnknown
	}
	for d.More() {
		var kv struct {
			Key      []byte `json:"key"`
			Value    []byte `json:"value"`
			Created  number `json:"create_revision"`
			Modified number `json:"mod_revision"`
			Lease    number `json:"lease"`
		}
		line := d.line()
		if err := d.Decode(&kv); err != nil {
			return at(line, err)
		}
		if len(kv.Key) == 0 {
			return at(line, errors.New(`an element of "kvs" has no key`))
		}
		e := snapshot.Entry{KeyValue: store.KeyValue{
			Key: string(kv.Key), Value: kv.Value,
			Created: store.Revision(kv.Created), Modified: store.Revision(kv.Modified), Lease: store.LeaseID(kv.Lease),
		}}
		dump.count(e)
		if err := dump.add(e, line); err != nil {
			return err
		}
	}
	if _, err := d.Token(); err != nil {
		return at(d.line(), err)
	}
	return nil
}

func (dump *etcdctlDump) count(e snapshot.Entry) {
	parent := func(s string) string { return s[:strings.LastIndexByte(s, '/')+1] }
	if dump.keys == 0 {
		dump.directory = parent(e.Key)
	}
	for !strings.HasPrefix(e.Key, dump.directory) {
		dump.directory = parent(dump.directory[:len(dump.directory)-1])
	}
	dump.keys++
	dump.hasValues = dump.hasValues || len(e.Value) > 0
}

// finish checks that the output was whole. It does not say which prefix was asked for, so the
// cover is a guess.
func (dump *etcdctlDump) finish(fields map[string]json.RawMessage) (info snapshot.Info, _ error) {
	reply, err := decodeFields[struct {
		Header struct{ Revision number }
		More   bool
		Count  number
	}](fields)
	delete(fields, "header")
	delete(fields, "more")
	delete(fields, "count")
	switch {
	case err != nil:
		return info, at(1, err)
	case reply.Header.Revision <= 0, len(fields) > 0: // such as the output of another of etcdctl's commands
		return info, errUnknown
	case reply.More:
		return info, fmt.Errorf(`it has "more":true, and only %d of %d keys: run etcdctl without --limit`, dump.keys, reply.Count)
	case reply.Count != dump.keys:
		return info, fmt.Errorf(`its "count" is %d, and it has %d keys: run etcdctl without --count-only or any filter`, reply.Count, dump.keys)
	case dump.keys > 0 && !dump.hasValues:
		return info, errors.New("none of its keys has a value: run etcdctl without --keys-only, or if all values are empty, use metacache export")
	}
	return snapshot.Info{
		Origin: snapshot.FromEtcdctl, Revision: store.Revision(reply.Header.Revision),
		Cover: snapshot.Prefix(dump.directory), Guessed: true,
	}, nil
}
