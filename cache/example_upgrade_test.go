package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

// Retention is the type of the release that knows both forms.
type Retention struct {
	Hours  *int64 `json:"hours,omitempty"` // the old form
	Millis int64  `json:"millis"`
}

// bothForms takes Hours as the truth wherever it is stored, since old brokers
// change only that. It writes Hours for as long as some may be running.
type bothForms struct {
	cache.Codec[Retention]
	writeOld bool
}

func (c bothForms) Decode(key string, data []byte) (Retention, error) {
	r, err := c.Codec.Decode(key, data)
	if r.Hours != nil {
		r.Millis = *r.Hours * time.Hour.Milliseconds()
	}
	return r, err
}

func (c bothForms) Encode(key string, r Retention, prev []byte) ([]byte, error) {
	if r.Hours = nil; c.writeOld {
		r.Hours = new(r.Millis / time.Hour.Milliseconds())
	}
	return c.Codec.Encode(key, r, prev)
}

// rewrite stores each value as this release encodes it.
func rewrite[T any](ctx context.Context, c *cache.Cache, m *cache.Map[T]) error {
	var keys []string
	for e, err := range m.Scan(ctx, "") {
		if err != nil {
			return err
		}
		keys = append(keys, e.Key())
	}
	return cache.Bulk(ctx, c, keys, func(tx *cache.Tx, key string) error {
		err := m.In(tx).Update(key, func(v T) (T, error) { return v, nil })
		if errors.Is(err, cache.ErrNotFound) {
			return nil // deleted since the scan
		}
		return err
	}, cache.Replace())
}

// A field changes its name and its unit, while brokers keep running.
func ExampleReplace() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	stored := must(cache.NewMap(c, "retention/", cache.String()))
	must(stored.Put(ctx, "orders", `{"hours":2}`))

	both := must(cache.NewMap(c, "retention/", bothForms{cache.JSON[Retention](), true}))
	fmt.Println(must(both.Get(ctx, "orders")).Value().Millis)
	if err := rewrite(ctx, c, both); err != nil { // back-fill
		log.Fatal(err)
	}
	fmt.Println(must(stored.Get(ctx, "orders")).Value())

	onlyNew := must(cache.NewMap(c, "retention/", bothForms{cache.JSON[Retention](), false}))
	if err := rewrite(ctx, c, onlyNew); err != nil { // drop the old field
		log.Fatal(err)
	}
	fmt.Println(must(stored.Get(ctx, "orders")).Value())
	// Output:
	// 7200000
	// {"hours":2,"millis":7200000}
	// {"millis":7200000}
}
