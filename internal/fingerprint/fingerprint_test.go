package fingerprint

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

type embedded struct{ Promoted []int }

type memo struct{ filled bool }

type value struct {
	embedded
	*memo
	Bool    *bool
	Floats  []float64
	Complex *complex128
	Bytes   []byte
	Map     map[string][]string
	Any     any
	Array   *[2]uint8
	Self    *value
	private *int
}

func newValue() *value {
	v := &value{
		embedded: embedded{[]int{1, 2}}, Bool: new(true), Floats: []float64{math.NaN()}, Complex: new(1i), Bytes: []byte("b"),
		Map: map[string][]string{"a": {"x"}, "b": {"y"}, "c": nil}, Any: map[string]any{"n": 1}, Array: &[2]uint8{}, private: new(1),
	}
	v.Self = v
	return v
}

func TestAPrintChangesWithAnythingExported(t *testing.T) {
	want := Of(new(newValue())).Sum
	for name, change := range map[string]func(*value){
		"order":     func(v *value) { v.Promoted[0], v.Promoted[1] = 2, 1 },
		"bool":      func(v *value) { *v.Bool = false },
		"float":     func(v *value) { v.Floats[0] = 0 },
		"complex":   func(v *value) { *v.Complex = 1 },
		"byte":      func(v *value) { v.Bytes[0]++ },
		"new key":   func(v *value) { v.Map[""] = nil },
		"swap":      func(v *value) { v.Map["a"], v.Map["b"] = v.Map["b"], v.Map["a"] },
		"deep":      func(v *value) { v.Map["a"][0] = "z" },
		"type":      func(v *value) { v.Any.(map[string]any)["n"] = uint(1) },
		"array":     func(v *value) { v.Array[1] = 1 },
		"cut cycle": func(v *value) { v.Self = nil },
	} {
		v := newValue()
		*v.private, v.memo = 2, &memo{filled: true}
		assert.Equal(t, want, Of(&v).Sum, "before the change")
		change(v)
		assert.NotEqual(t, want, Of(&v).Sum, name)
	}
}

func TestAFlatValueSharesNothing(t *testing.T) {
	assert.False(t, Of(new("text")).Shared)
	assert.False(t, Of(&value{private: new(1)}).Shared)
	assert.True(t, Of(&value{Map: map[string][]string{}}).Shared)
}

func TestATangleIsGivenUp(t *testing.T) {
	type node struct{ Peers map[int]*node }
	peers := map[int]*node{}
	for i := range 30 {
		peers[i] = &node{Peers: map[int]*node{}}
	}
	for _, n := range peers {
		for i, peer := range peers {
			n.Peers[i] = peer
		}
	}
	assert.Zero(t, Of(&peers).Sum)
}
