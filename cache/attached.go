package cache

import "reflect"

// Attached returns the one V that belongs to c, which starts as the zero V. A package
// that builds on a cache keeps its state for each cache there, under an unexported type,
// instead of in a global table. The V lives as long as c, and needs its own locking.
func Attached[V any](c *Cache) *V {
	if recorder, ok := any(&c.recorder).(*V); ok { // for the exporters
		return recorder
	}
	v, _ := c.attached.LoadOrStore(reflect.TypeFor[V](), new(V))
	return v.(*V)
}
