package budget

import "github.com/dgraph-io/ristretto/v2"

// A policy makes ristretto synchronous: when offer returns, every ticket is
// either held by ristretto or has been handed back, so no byte goes uncounted.
type policy struct {
	cache *ristretto.Cache[uint64, *Ticket]
	// losers is written by ristretto's goroutine, only while offer waits for it.
	losers []*Ticket
}

func newPolicy(limit int64, expectedEntries int) *policy {
	p := &policy{}
	lose := func(item *ristretto.Item[*Ticket]) {
		if item.Value != nil { // ristretto may name one victim twice
			p.losers = append(p.losers, item.Value)
		}
	}
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *Ticket]{
		NumCounters:        10 * int64(max(expectedEntries, 100)),
		MaxCost:            max(limit, 1),
		BufferItems:        64,
		IgnoreInternalCost: true,
		OnEvict:            lose,
		OnReject:           lose,
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	p.cache = cache
	return p
}

// record tells ristretto of uses of t's key.
func (p *policy) record(t *Ticket, uses int) {
	for range uses {
		p.cache.Get(t.hash)
	}
}

// offer asks ristretto to keep t, and returns the tickets that it no longer
// holds, perhaps t. The result is valid until the next call.
func (p *policy) offer(t *Ticket) []*Ticket {
	clear(p.losers)
	p.losers = p.losers[:0]
	// This Get also counts the use that brought t into the cache.
	if _, collides := p.cache.Get(t.hash); collides {
		return []*Ticket{t}
	}
	for !p.cache.Set(t.hash, t, t.charge) {
		p.cache.Wait() // its buffer is full of removals
	}
	p.cache.Wait()
	return p.losers
}

func (p *policy) remove(t *Ticket) { p.cache.Del(t.hash) }

func (p *policy) close() {
	p.cache.Wait()
	p.cache.Close()
}
