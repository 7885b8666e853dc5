package jsoncodec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The shapes in this file hold one of two leaves: an older program's, or a newer
// program's with one more field.
type (
	oldLeaf struct {
		Size int    `json:"size,omitempty"`
		ID   string `json:"id,omitempty"`
		Rank int    `json:"rank,string"`
	}
	newLeaf struct {
		oldLeaf
		Added string `json:"added,omitempty"`
	}
	leaf interface{ oldLeaf | newLeaf }
)

func known[L leaf](l *L) *oldLeaf {
	if full, ok := any(l).(*newLeaf); ok {
		return &full.oldLeaf
	}
	return any(l).(*oldLeaf)
}

func isNewer[L leaf]() bool {
	_, ok := any(new(L)).(*newLeaf)
	return ok
}

// keyed is a map that is written as a list. The two programs sort it differently.
type keyed[L leaf] map[string]L

func (k keyed[L]) MarshalJSON() ([]byte, error) {
	list := []L{}
	for _, id := range slices.Sorted(maps.Keys(k)) {
		list = append(list, k[id])
	}
	if isNewer[L]() {
		slices.Reverse(list)
	}
	return json.Marshal(list)
}

func (k *keyed[L]) UnmarshalJSON(data []byte) error {
	var list []L
	err := json.Unmarshal(data, &list)
	*k = keyed[L]{}
	for _, l := range list {
		(*k)[known(&l).ID] = l
	}
	return err
}

// ranked is a slice that the older program sorts when it writes.
type ranked[L leaf] []L

func (r *ranked[L]) MarshalJSON() ([]byte, error) {
	list := append([]L{}, *r...)
	if !isNewer[L]() {
		slices.SortFunc(list, func(a, b L) int { return cmp.Compare(known(&a).Rank, known(&b).Rank) })
	}
	return json.Marshal(list)
}

// moved reads its leaf under two names. Each program writes another.
type moved[L leaf] struct{ leaf L }

func (m moved[L]) MarshalJSON() ([]byte, error) {
	if isNewer[L]() {
		return json.Marshal(map[string]L{"cfg": m.leaf})
	}
	return json.Marshal(map[string]L{"config": m.leaf})
}

func (m *moved[L]) UnmarshalJSON(data []byte) error {
	var both struct{ Cfg, Config *L }
	err := json.Unmarshal(data, &both)
	m.leaf = *cmp.Or(both.Config, both.Cfg, new(L))
	return err
}

// defaulted fills in a default, and gives one to each element of its list.
type defaulted[L leaf] struct {
	Retries int `json:"retries,omitempty"`
	List    []L `json:"list"`
	Opt     L   `json:"opt,omitzero"`
}

func (d *defaulted[L]) UnmarshalJSON(data []byte) error {
	type plain defaulted[L]
	d.Retries = 3
	err := json.Unmarshal(data, (*plain)(d))
	for i := range d.List {
		l := known(&d.List[i])
		l.Size = cmp.Or(l.Size, 7)
	}
	return err
}

// hidden keeps its Go values from the codec.
type hidden[L leaf] struct {
	value   L
	pointer *L
}

type hiddenWire[L leaf] struct {
	V L  `json:"v,omitzero"`
	P *L `json:"p,omitempty"`
}

func (h *hidden[L]) MarshalJSON() ([]byte, error) {
	return json.Marshal(hiddenWire[L]{h.value, h.pointer})
}

func (h *hidden[L]) UnmarshalJSON(data []byte) error {
	var w hiddenWire[L]
	err := json.Unmarshal(data, &w)
	h.value, h.pointer = w.V, w.P
	return err
}

// lowerKey is a map key that is read in any case, and may have a prefix.
type lowerKey struct{ name string }

func (k lowerKey) MarshalText() ([]byte, error) { return []byte(k.name), nil }

func (k *lowerKey) UnmarshalText(text []byte) error {
	k.name = strings.TrimPrefix(strings.ToLower(string(text)), "key:")
	return nil
}

type Embedded[L leaf] struct {
	Inner L `json:"inner,omitzero"`
}

type shapes[L leaf] struct {
	*Embedded[L]
	Zero    L  `json:"zero,omitzero"`
	Pointer *L `json:"pointer,omitempty"`
	Deep    struct {
		Pair [2]L `json:"pair,omitzero"`
	} `json:"deep,omitzero"`
	List      []L            `json:"list,omitempty"`
	ByKey     map[lowerKey]L `json:"byKey,omitempty"`
	Keyed     keyed[L]
	Ranked    ranked[L]    `json:"ranked"`
	Moved     moved[L]     `json:"moved"`
	Defaulted defaulted[L] `json:"defaulted"`
	Hidden    hidden[L]    `json:"hidden"`
	Next      *shapes[L]   `json:"next,omitempty"`
}

// A dice makes values and edits. Two with one seed do the same to both programs.
type dice struct {
	*rand.Rand
	ids     int
	unknown bool // new leaves get the newer program's field
}

func (d *dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func drawLeaf[L leaf](d *dice) (l L) {
	d.ids++
	*known(&l) = oldLeaf{ID: fmt.Sprint("id", d.ids), Size: d.IntN(3), Rank: d.IntN(1 << 30)}
	if full, ok := any(&l).(*newLeaf); ok && d.unknown {
		full.Added = "of " + full.ID
	}
	return l
}

func drawList[L leaf](d *dice) (list []L) {
	for range d.IntN(5) {
		list = append(list, drawLeaf[L](d))
	}
	return list
}

func drawShapes(d *dice, depth int) *shapes[newLeaf] {
	one, many := func() newLeaf { return drawLeaf[newLeaf](d) }, func() []newLeaf { return drawList[newLeaf](d) }
	s := &shapes[newLeaf]{
		Embedded: &Embedded[newLeaf]{one()}, Zero: one(), Pointer: new(one()), List: many(),
		ByKey: map[lowerKey]newLeaf{}, Keyed: keyed[newLeaf]{}, Ranked: many(), Moved: moved[newLeaf]{one()},
		Defaulted: defaulted[newLeaf]{List: many(), Opt: one()}, Hidden: hidden[newLeaf]{one(), new(one())},
	}
	s.Deep.Pair = [2]newLeaf{one(), one()}
	for _, l := range many() {
		s.ByKey[lowerKey{"Key:" + l.ID}], s.Keyed[l.ID] = l, l
	}
	if depth > 0 {
		s.Next = drawShapes(d, depth-1)
	}
	return s
}

func editLeaf[L leaf](d *dice, l *L) {
	if d.oneIn(3) {
		known(l).Size = 10 + d.IntN(1<<30)
	} else if d.oneIn(3) {
		known(l).Rank = d.IntN(1 << 30)
	}
}

func editOrEmpty[L leaf](d *dice, l *L) {
	if editLeaf(d, l); d.oneIn(3) {
		*known(l) = oldLeaf{}
	}
}

func editPointer[L leaf](d *dice, l **L) {
	if editOrEmpty(d, *l); d.oneIn(3) {
		*l = nil
	}
}

// editList never both removes and adds: in a list that is also rearranged, nothing would
// show that the new element is not the old one.
func editList[L leaf](d *dice, list []L) []L {
	for i := range list {
		editLeaf(d, &list[i])
	}
	if len(list) > 0 && d.oneIn(3) {
		list = list[1:]
	} else if d.oneIn(3) {
		list = append(list, drawLeaf[L](d))
	}
	if d.oneIn(3) {
		slices.Reverse(list)
	}
	return list
}

func editMap[K comparable, L leaf](d *dice, m map[K]L, key func(id string) K) {
	for _, l := range slices.SortedFunc(maps.Values(m), byID) {
		editLeaf(d, &l)
		if m[key(known(&l).ID)] = l; d.oneIn(4) {
			delete(m, key(known(&l).ID))
			// A newcomer that is like the one that left in all but its key.
			var next L
			*known(&next) = *known(&l)
			if known(&next).ID += "b"; d.oneIn(2) {
				m[key(known(&next).ID)] = next
			}
		}
	}
}

func byID[L leaf](a, b L) int { return cmp.Compare(known(&a).ID, known(&b).ID) }

func editShapes[L leaf](d *dice, s *shapes[L]) {
	for ; s != nil; s = s.Next {
		for _, l := range []*L{&s.Inner, &s.Zero, &s.Defaulted.Opt, &s.Hidden.value, &s.Moved.leaf} {
			editOrEmpty(d, l)
		}
		editLeaf(d, &s.Deep.Pair[0])
		if d.oneIn(3) {
			*known(&s.Deep.Pair[0]), *known(&s.Deep.Pair[1]) = oldLeaf{}, oldLeaf{}
		}
		if d.oneIn(4) {
			s.Embedded = nil
		}
		editPointer(d, &s.Pointer)
		editPointer(d, &s.Hidden.pointer)
		s.List, s.Ranked, s.Defaulted.List = editList(d, s.List), editList(d, s.Ranked), editList(d, s.Defaulted.List)
		editMap(d, s.ByKey, func(id string) lowerKey { return lowerKey{id} })
		editMap(d, s.Keyed, func(id string) string { return id })
	}
}

// asNewerSees returns data as the newer program reads it, in a fixed order.
func asNewerSees(t *testing.T, data []byte) string {
	var v shapes[newLeaf]
	require.NoError(t, json.Unmarshal(data, &v))
	for s := &v; s != nil; s = s.Next {
		slices.SortFunc(s.Ranked, byID)
	}
	text, err := json.MarshalIndent(&v, "", " ")
	require.NoError(t, err)
	return string(text)
}

func TestR8_R9_ANewerProgramSeesTheEditAndNothingElse(t *testing.T) {
	const seeds = 150
	for seed := range uint64(seeds) {
		roll := func(ids int, unknown bool) *dice { return &dice{rand.New(rand.NewPCG(seed, 0)), ids, unknown} }
		unknown := seed%3 != 0
		prev, err := json.Marshal(drawShapes(roll(0, unknown), int(seed%2)))
		require.NoError(t, err)

		var full shapes[newLeaf]
		require.NoError(t, json.Unmarshal(prev, &full))
		editShapes(roll(1000, false), &full)
		want, err := json.Marshal(&full)
		require.NoError(t, err)

		codec := New[shapes[oldLeaf]]()
		partial, err := codec.Decode("k", prev)
		require.NoError(t, err)
		editShapes(roll(1000, false), &partial)
		got, err := codec.Encode("k", partial, prev)
		require.NoError(t, err, "seed %d", seed)
		require.Equal(t, asNewerSees(t, want), asNewerSees(t, got), "seed %d", seed)
	}
}
