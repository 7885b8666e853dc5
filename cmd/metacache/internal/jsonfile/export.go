package jsonfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

type header struct {
	Origin   snapshot.Origin `json:"origin"`
	Revision number          `json:"revision"`
	Oldest   number          `json:"oldest_revision"`
	Guessed  bool            `json:"cover_guessed"`
	Cover    coverField      `json:"cover"`
	Newest   coverField      `json:"newest"`
}

type coverField []struct {
	Key          *string `json:"key"`
	KeyBase64    []byte  `json:"key_base64"`
	Prefix       *string `json:"prefix"`
	PrefixBase64 []byte  `json:"prefix_base64"`
}

func (c coverField) cover() (snapshot.Cover, error) {
	var ranges []store.Range
	for _, r := range c {
		key, isKey := either(r.Key, r.KeyBase64)
		prefix, isPrefix := either(r.Prefix, r.PrefixBase64)
		if isKey == isPrefix || isKey && key == "" {
			return nil, errors.New(`each part of a cover needs a "prefix" or a "key"`)
		}
		ranges = append(ranges, store.Range{Key: key + prefix, Prefix: isPrefix})
	}
	return snapshot.NewCover(ranges...), nil
}

// An exportLine is a key or the trailer.
type exportLine struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64"`
	NameOnly    bool    `json:"name_only"`
	Created     number  `json:"created"`
	Modified    number  `json:"modified"`
	Session     string  `json:"session"`
	CRC         string  `json:"crc"`

	End  bool   `json:"end"`
	Keys number `json:"keys"`
}

// either returns the bytes of a field, and reports whether it was given in exactly one of its forms.
func either(text *string, binary []byte) (string, bool) {
	if text != nil {
		return *text, binary == nil
	}
	return string(binary), binary != nil
}

func readHeader(fields map[string]json.RawMessage) (snapshot.Info, error) {
	var version number
	if err := json.Unmarshal(fields["metacache_export"], &version); err != nil {
		return snapshot.Info{}, err
	}
	if version < 1 {
		return snapshot.Info{}, errors.New(`"metacache_export" is not the number of a format`)
	}
	if version > format {
		return snapshot.Info{}, fmt.Errorf("the export has format %d, and this release reads format %d: use a newer metacache", version, format)
	}
	h, err := decodeFields[header](fields)
	if err != nil {
		return snapshot.Info{}, err
	}
	if h.Revision <= 0 || h.Cover == nil {
		return snapshot.Info{}, errors.New(`the header lacks its "revision" or its "cover"`)
	}
	h.Origin = cmp.Or(h.Origin, snapshot.FromStore)
	if h.Origin != snapshot.FromStore && h.Origin != snapshot.FromCheckpoint && h.Origin != snapshot.FromEtcdctl {
		return snapshot.Info{}, fmt.Errorf(`the "origin" is %q, and not store, checkpoint or etcdctl`, h.Origin)
	}
	info := snapshot.Info{Origin: h.Origin, Revision: store.Revision(h.Revision), Oldest: store.Revision(h.Oldest), Guessed: h.Guessed}
	var coverErr, newestErr error
	info.Cover, coverErr = h.Cover.cover()
	info.Newest, newestErr = h.Newest.cover()
	return info, errors.Join(coverErr, newestErr)
}

// readExport reads what follows the header, to the end of the trailer.
func readExport(d *decoder, fields map[string]json.RawMessage, headerLine int64, add Add) (snapshot.Info, error) {
	info, err := readHeader(fields)
	if err != nil {
		return info, at(headerLine, err)
	}
	for keys := number(0); ; keys++ {
		var l exportLine
		line := d.line()
		switch err := d.Decode(&l); {
		case errors.Is(err, io.EOF):
			return info, fmt.Errorf(`%w: the last line, {"end":true,...}, is missing after %d keys`, errCutShort, keys)
		case err != nil:
			return info, at(line, err)
		case l.End && l.Keys != keys:
			return info, fmt.Errorf(`line %d: %d keys were exported, and %d are here. If you added or removed lines on purpose, set "keys" to %[3]d`, line, l.Keys, keys)
		case l.End:
			return info, nil
		}
		e, err := l.entry()
		if err != nil {
			return info, at(line, err)
		}
		if !info.Cover.Contains(e.Key) {
			return info, fmt.Errorf(`line %d: %q is outside the header's "cover", which is %v`, line, e.Key, info.Cover)
		}
		info.Revision = max(info.Revision, e.Modified)
		if err := add(e, line); err != nil {
			return info, err
		}
	}
}

func (l *exportLine) entry() (e snapshot.Entry, _ error) {
	key, hasKey := either(l.Key, l.KeyBase64)
	value, hasValue := either(l.Value, l.ValueBase64)
	switch {
	case !hasKey || key == "":
		return e, errors.New(`it needs one of "key" and "key_base64", and not an empty one`)
	case hasValue == l.NameOnly:
		return e, fmt.Errorf(`%q needs exactly one of "value", "value_base64" and "name_only"`, key)
	}
	e.Key, e.Value, e.NameOnly = key, []byte(value), l.NameOnly
	e.Created, e.Modified = store.Revision(l.Created), store.Revision(l.Modified)
	if l.Session != "" {
		lease, err := strconv.ParseUint(l.Session, 16, 64)
		if err != nil {
			return e, fmt.Errorf("the session of %q is not hexadecimal", key)
		}
		e.Lease = store.LeaseID(lease)
	}
	if l.CRC != "" && !strings.EqualFold(l.CRC, checksum(e)) {
		return e, fmt.Errorf(`%q or its value is not as it was exported. If you edited it on purpose, remove its "crc"`, key)
	}
	return e, nil
}
