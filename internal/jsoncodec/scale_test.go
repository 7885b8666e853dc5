package jsoncodec

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type nest struct {
	ID    int              `json:"id,omitempty"`
	N     int              `json:"n,omitempty"`
	Next  *nest            `json:"next,omitempty"`
	List  []*nest          `json:"list,omitempty"`
	Named map[string]*nest `json:"named,omitempty"`
	Keyed weights          `json:"keyed,omitempty"`
}

// wrapped puts a whole nest under a marshaler and an unmarshaler.
type wrapped nest

func (w *wrapped) MarshalJSON() ([]byte, error)    { return json.Marshal((*nest)(w)) }
func (w *wrapped) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*nest)(w)) }

// bump changes each n that is set, and each weight.
func (v *nest) bump() {
	if v == nil {
		return
	}
	v.N = -v.N
	v.Next.bump()
	for _, inner := range v.List {
		inner.bump()
	}
	for _, inner := range v.Named {
		inner.bump()
	}
	for host := range v.Keyed {
		v.Keyed[host]++
	}
}

func nested(open, closer string, n int) string {
	return strings.Repeat(open, n) + `{"id":1,"n":1,"x":1}` + strings.Repeat(closer, n)
}

func repeated(format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, n-i)
	}
	return strings.Join(items, ",")
}

var shapesBySize = map[string]func(n int) string{
	"deep":        func(n int) string { return nested(`{"x":1,"next":`, `}`, n) },
	"deep arrays": func(n int) string { return nested(`{"id":1,"x":1,"list":[{"x":2},`, `]}`, n/2) },
	"mixed":       func(n int) string { return nested(`{"id":1,"x":1,"named":{"a":{"list":[`, `]}}}`, n/4) },
	"wide":        func(n int) string { return `{"named":{` + repeated(`"k%d":{"n":1,"x":1}`, n) + `}}` },
	"long":        func(n int) string { return `{"list":[` + repeated(`{"id":%d,"n":1,"x":1}`, n) + `]}` },
	"nameless":    func(n int) string { return strings.Repeat(`{"N":1,"list":[`, n/2) + strings.Repeat(`]}`, n/2) },
	"rearranged":  func(n int) string { return `{"keyed":[` + repeated(`{"host":"h%d","x":1}`, n) + `]}` },
	"duplicates":  func(n int) string { return `{` + repeated(`"next":{"n":1,"x":%d}`, n) + `}` },
}

// editOf returns a function that rewrites prev with its numbers changed.
func editOf[T nest | wrapped](t testing.TB, prev string) func() []byte {
	codec, data := New[T](), []byte(prev)
	v, err := codec.Decode("k", data)
	require.NoError(t, err)
	edited := nest(v)
	edited.bump()
	return func() []byte {
		got, err := codec.Encode("k", T(edited), data)
		require.NoError(t, err)
		return got
	}
}

var editors = map[string]func(testing.TB, string) func() []byte{"plain": editOf[nest], "marshaler": editOf[wrapped]}

// Work is counted in bytes allocated. BenchmarkEditShapes shows the time.
func TestR11_AnEditCostsInProportionToItsBytes(t *testing.T) {
	for shape, text := range shapesBySize {
		for name, editor := range editors {
			t.Run(shape+"/"+name, func(t *testing.T) {
				cost := func(n int) float64 {
					prev := text(n)
					edit := editor(t, prev)
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					got := edit()
					runtime.ReadMemStats(&after)
					require.NotEqual(t, prev, string(got))
					require.Equal(t, strings.Count(prev, `"x"`), strings.Count(string(got), `"x"`))
					return float64(after.TotalAlloc-before.TotalAlloc) / float64(len(prev))
				}
				require.Less(t, cost(2000), 2*cost(200))
			})
		}
	}
}

func BenchmarkEditShapes(b *testing.B) {
	for shape, text := range shapesBySize {
		for name, editor := range editors {
			for _, n := range []int{900, 9000} {
				b.Run(fmt.Sprintf("%s/%s/%d", shape, name, n), func(b *testing.B) {
					prev := text(n)
					edit := editor(b, prev)
					b.SetBytes(int64(len(prev)))
					for b.Loop() {
						edit()
					}
				})
			}
		}
	}
}
