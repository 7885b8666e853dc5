package jsoncodec

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A structField is a field that encoding/json reads and writes.
type structField struct {
	name   string
	index  []int
	tagged bool
}

type structFields struct{ exact, folded map[string]*structField }

// find returns the field that a member's name selects, or nil.
func (s *structFields) find(name string) *structField {
	if f := s.exact[name]; f != nil {
		return f
	}
	return s.folded[foldCase(name)]
}

var fieldCache sync.Map // from reflect.Type to *structFields

// fieldsOf applies the rules that [encoding/json.Marshal] documents: of fields
// with one name the least nested wins, then the tagged one, and a tie hides all.
func fieldsOf(t reflect.Type) *structFields {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(*structFields)
	}
	all := declaredFields(t, nil, map[reflect.Type]bool{})
	s := &structFields{exact: map[string]*structField{}, folded: map[string]*structField{}}
	for _, f := range all {
		hidden := slices.ContainsFunc(all, func(other *structField) bool {
			return other != f && other.name == f.name &&
				(len(other.index) < len(f.index) || len(other.index) == len(f.index) && (other.tagged || !f.tagged))
		})
		if hidden {
			continue
		}
		s.exact[f.name] = f
		if key := foldCase(f.name); s.folded[key] == nil {
			s.folded[key] = f
		}
	}
	fieldCache.Store(t, s)
	return s
}

// declaredFields lists the fields of t and of the structs that it embeds.
func declaredFields(t reflect.Type, index []int, enclosing map[reflect.Type]bool) (all []*structField) {
	if enclosing[t] {
		return nil
	}
	enclosing[t] = true
	defer delete(enclosing, t)
	for f := range t.Fields() {
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embeds := f.Anonymous && inner.Kind() == reflect.Struct
		if !encoded(f) || !f.IsExported() && !embeds {
			continue
		}
		at := slices.Concat(index, f.Index)
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name != "" && !strings.ContainsFunc(name, invalidInTag):
			all = append(all, &structField{name: name, index: at, tagged: true})
		case embeds:
			all = append(all, declaredFields(inner, at, enclosing)...)
		default:
			all = append(all, &structField{name: f.Name, index: at})
		}
	}
	return all
}

func invalidInTag(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}

// fold maps to one string the spellings that encoding/json takes for the same
// field name or integer key.
func fold(name string) string {
	if name != "" && name[0] <= '9' {
		if n, err := strconv.ParseInt(name, 10, 64); err == nil {
			return strconv.FormatInt(n, 10)
		}
	}
	return foldCase(name)
}

func foldCase(name string) string {
	return strings.Map(func(r rune) rune {
		least := r
		for c := unicode.SimpleFold(r); c != r; c = unicode.SimpleFold(c) {
			least = min(least, c)
		}
		return least
	}, name)
}
