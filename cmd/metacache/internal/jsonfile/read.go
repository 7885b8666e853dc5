package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

var errUnknown = errors.New("it is not a checkpoint, an export with its first line, or the output of etcdctl get --prefix -w json. If it is compressed, decompress it")

// An Add receives an entry, and the line on which it starts.
type Add func(e snapshot.Entry, line int64) error

// Read streams an export, or the output of etcdctl, to add, in the file's order. No entry may
// be acted on unless Read then returns nil. It does not look for repeated keys.
func Read(r io.Reader, add Add) (snapshot.Info, error) {
	d := newDecoder(r)
	line := d.line()
	open, err := d.Token()
	_, isSyntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF):
		return snapshot.Info{}, errors.New("it is empty")
	case isSyntax, err == nil && open != json.Delim('{'):
		return snapshot.Info{}, errUnknown
	case err != nil:
		return snapshot.Info{}, at(line, err)
	}
	// The first object is an export's header, or all of etcdctl's output. Which it is shows
	// only at its end, since jq may have reordered the fields.
	dump := etcdctlDump{add: add}
	fields, err := readFirstObject(d, &dump)
	var info snapshot.Info
	switch {
	case err != nil:
		return info, err
	case fields["metacache_export"] != nil && dump.keys == 0:
		info, err = readExport(d, fields, line, add)
	case fields["header"] != nil:
		info, err = dump.finish(fields)
	default:
		err = errUnknown
	}
	if err != nil {
		return info, err
	}
	line = d.line()
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return info, fmt.Errorf("line %d: there is more after the end; a file holds one snapshot", line)
	}
	return info, nil
}

// readFirstObject streams the field "kvs" to dump, and returns the others.
func readFirstObject(d *decoder, dump *etcdctlDump) (map[string]json.RawMessage, error) {
	fields := map[string]json.RawMessage{}
	for {
		token, err := d.Token()
		if err != nil {
			return nil, at(d.line(), err)
		}
		name, isName := token.(string)
		switch {
		case !isName: // the closing brace
			return fields, nil
		case name == "kvs":
			if err := dump.readKeys(d); err != nil {
				return nil, err
			}
		default:
			var value json.RawMessage
			if err := d.Decode(&value); err != nil {
				return nil, at(d.line(), err)
			}
			fields[name] = value
		}
	}
}

// decodeFields fills in a struct from the fields that readFirstObject returned.
func decodeFields[T any](fields map[string]json.RawMessage) (v T, err error) {
	encoded, err := json.Marshal(fields)
	if err == nil {
		err = json.Unmarshal(encoded, &v)
	}
	return v, err
}
