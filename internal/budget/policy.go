package budget

import (
	"runtime"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// minEntries is the fewest entries that a sketch is sized for.
	minEntries = 100
	// ristretto collects uses in stripes, and queues the full ones for a goroutine that
	// counts them. It drops a stripe if this many are queued already.
	queuedStripes = 3
	// maxStripe is the length of a stripe that ristretto recommends.
	maxStripe = 64
)

// A policy makes ristretto synchronous: when offer returns, every ticket is
// either held by ristretto or has been handed back, so no byte goes uncounted.
type policy struct {
	cache *ristretto.Cache[uint64, *Ticket]
	limit int64
	held  []*Ticket // by ristretto, which cannot list them
	// losers is written by ristretto's goroutine, only while offer waits for it.
	losers []*Ticket

	sizedFor int // entries
	offers   int // since then
	recorded int // uses since then
}

func newPolicy(limit int64, entries int) *policy {
	p := &policy{limit: limit}
	p.open(entries)
	return p
}

func (p *policy) open(entries int) {
	lose := func(item *ristretto.Item[*Ticket]) {
		if item.Value != nil { // ristretto may name one victim twice
			p.losers = append(p.losers, item.Value)
		}
	}
	p.sizedFor, p.offers, p.recorded = max(entries, minEntries), 0, 0
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *Ticket]{
		NumCounters:        10 * int64(p.sizedFor),
		MaxCost:            max(p.limit, 1),
		BufferItems:        int64(p.stripe()),
		IgnoreInternalCost: true,
		OnEvict:            lose,
		OnReject:           lose,
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	p.cache = cache
}

// misfits reports whether the sketch is far from the size for a number of entries,
// and has served long enough to pay for a resize. A small sketch confuses keys, and
// a large one is slow to forget.
func (p *policy) misfits(entries int) bool {
	entries = max(entries, minEntries)
	return p.offers > len(p.held)/2 && (entries > p.sizedFor+p.sizedFor/4 || entries < p.sizedFor/4)
}

// resize starts a new ristretto, which cannot be resized, with the same tickets. It
// returns any that it no longer holds. What was known of their popularity is lost.
func (p *policy) resize(entries int) (losers []*Ticket) {
	tickets := p.held
	p.close()
	p.open(entries)
	p.held, p.losers = make([]*Ticket, 0, len(tickets)), nil // closing has reported them all as evicted
	for _, t := range tickets {
		p.record(t, 1)
		p.set(t)
	}
	return p.await()
}

// stripe is short enough that several fill up while an entry goes through the window.
func (p *policy) stripe() int { return min(maxStripe, p.sizedFor/(8*windowShare)) }

// record tells ristretto of uses of t's key.
func (p *policy) record(t *Ticket, uses int) {
	for range uses {
		p.cache.Get(t.hash)
		p.recorded++
		if p.recorded%(queuedStripes*p.stripe()) == 0 {
			runtime.Gosched() // on a busy machine, the counting goroutine would not run in time
		}
	}
}

// offer asks ristretto to keep t, and returns the tickets that it no longer
// holds, perhaps t.
func (p *policy) offer(t *Ticket) []*Ticket {
	p.offers++
	if _, collides := p.cache.GetTTL(t.hash); collides { // unlike Get, it counts no use
		return []*Ticket{t}
	}
	p.set(t)
	return p.await()
}

func (p *policy) set(t *Ticket) {
	t.at, p.held = len(p.held), append(p.held, t)
	for !p.cache.Set(t.hash, t, t.charge) {
		p.cache.Wait() // its buffer is full
	}
}

// await waits for ristretto's decisions, and returns the losers.
func (p *policy) await() (losers []*Ticket) {
	p.cache.Wait()
	losers, p.losers = p.losers, nil
	for _, t := range losers {
		p.forget(t)
	}
	return losers
}

func (p *policy) remove(t *Ticket) {
	p.cache.Del(t.hash)
	p.forget(t)
}

func (p *policy) forget(t *Ticket) {
	last := len(p.held) - 1
	p.held[t.at] = p.held[last]
	p.held[t.at].at = t.at
	p.held[last] = nil
	p.held = p.held[:last]
}

func (p *policy) close() {
	p.cache.Wait()
	p.cache.Close()
}
