package cmdlog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/metacache/metacache/cache"
)

// decodeWhole is decode for a command or an effect. It fails if data is JSON, and has a
// field that is set and that the codec ignores. A newer release that knows the field acts
// on it, so this one would silently reach another state, or do something else.
func decodeWhole[T any](codec cache.Codec[T], name string, data []byte) (T, error) {
	v, err := decode(codec, name, data)
	if err != nil || !json.Valid(data) {
		return v, err
	}
	known, err := encode(codec, name, v, nil)
	if err != nil || bytes.Equal(known, data) || !json.Valid(known) {
		return v, nil
	}
	stored := parseJSON(data)
	dropped := map[string][]object{}
	findDropped(stored, parseJSON(known), dropped)
	// The codec may also have read a field and written it under another name. So a field
	// counts as ignored only if taking it out makes no difference.
	for _, field := range slices.Sorted(maps.Keys(dropped)) {
		var values []any
		for _, holder := range dropped[field] {
			values = append(values, holder[field])
			delete(holder, field)
		}
		if readsAs(codec, name, stored, known) {
			return v, fmt.Errorf("the %s has the field %.100q, which this release would ignore: run a release whose type has it", name, field)
		}
		for i, holder := range dropped[field] {
			holder[field] = values[i]
		}
	}
	return v, nil
}

type object = map[string]any

// parseJSON returns the tree of data, which is valid. Numbers keep their text.
func parseJSON(data []byte) (tree any) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	_ = d.Decode(&tree)
	return tree
}

// findDropped finds the fields that are set in stored, and that known lacks in the same
// place. It adds the objects that hold them to dropped, by the field's name.
func findDropped(stored, known any, dropped map[string][]object) {
	switch stored := stored.(type) {
	case object:
		known, _ := known.(object)
		for field, value := range stored {
			counterpart, kept := known[field]
			if !kept && isSet(value) {
				dropped[field] = append(dropped[field], stored)
			}
			if kept {
				findDropped(value, counterpart, dropped)
			}
		}
	case []any:
		known, _ := known.([]any)
		for i := range min(len(stored), len(known)) {
			findDropped(stored[i], known[i], dropped)
		}
	}
}

// isSet reports whether value is other than what Go writes for a field that nobody has set.
func isSet(value any) bool {
	switch value := value.(type) {
	case object:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), isSet)
	case []any:
		return len(value) > 0
	}
	return !slices.Contains([]any{nil, false, "", json.Number("0"), "0001-01-01T00:00:00Z"}, value)
}

// readsAs reports whether the codec reads tree as a value whose encoding is want.
func readsAs[T any](codec cache.Codec[T], name string, tree any, want []byte) bool {
	data, err := json.Marshal(tree)
	if err != nil {
		return false
	}
	v, err := decode(codec, name, data)
	if err != nil {
		return false
	}
	got, err := encode(codec, name, v, nil)
	return err == nil && bytes.Equal(got, want)
}
