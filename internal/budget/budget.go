// Package budget decides which entries stay in memory. It never decides what is
// true: it knows entries only by key and size.
package budget

import "container/list"

// An Owner holds entries that a Budget pays for. Its methods are called from
// within the Budget's, and must not call back.
type Owner interface {
	// Evict drops key. Its Ticket is already void.
	Evict(key string)
	// TakeUses returns how often key was read since the last call, up to a cap.
	TakeUses(key string) int
}

// A Ticket is one entry's place in a Budget.
type Ticket struct {
	owner  Owner
	key    string
	hash   uint64
	charge int64
	recent *list.Element // nil once ristretto has admitted it
	laps   int           // through the window, after the first
	unseen int           // ristretto may not have seen its uses until Budget.arrivals reaches this
	at     int           // its position in policy.held, once admitted
}

const (
	// windowShare is the part of the budget, as a divisor, for recent entries.
	windowShare = 4
	// maxLaps is how many more times an entry in use may go through the window.
	maxLaps = 3
	// maxRequeues bounds the work of one call of Trim.
	maxRequeues = 256
)

// A Budget keeps the sum of its entries' sizes at or below a limit. It is not
// safe for concurrent use.
//
// New entries queue in a window, since a warm ristretto turns away nearly every
// key that it has not seen, a key just loaded or written included. Those that
// leave the window are offered to ristretto, which has the rest of the budget.
//
// An entry that was used in the window goes round again, a few times, and each lap
// counts as one use. So a burst of reads runs its course there, and does not pass
// for lasting popularity.
//
// Readers never call ristretto, whose Get costs more than a whole hit. They count
// uses on the entry, and the count is passed on when the entry is offered, and when
// ristretto picks it as a victim. ristretto takes in uses some time later, and cannot
// be made to wait for them. So an entry that it turns away without having seen all its
// uses goes back to the window, and is offered again after another lap.
type Budget struct {
	limit       int64
	bytes       int64 // windowBytes <= bytes <= limit, between calls
	windowBytes int64
	arrivals    int       // entries that were added or applied afresh
	window      list.List // of *Ticket, oldest first
	main        *policy   // nil until the window first overflows
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Bytes returns the sum of what the entries are charged.
func (b *Budget) Bytes() int64 { return b.bytes }

// Add charges size bytes for a new entry; hash identifies it among all owners'
// keys. The budget may be exceeded until Trim is called.
func (b *Budget) Add(owner Owner, key string, hash uint64, size int64) *Ticket {
	t := &Ticket{owner: owner, key: key, hash: hash, charge: size}
	b.bytes += size
	b.arrivals++
	b.enqueue(t)
	if b.main != nil {
		b.main.record(t, 1) // the use that brought it in
	}
	return t
}

// Replace hands t to a new entry of the same key, which takes size bytes. The budget
// may be exceeded until Trim is called.
func (b *Budget) Replace(t *Ticket, key string, size int64) {
	t.key = key                                          // the old string may keep the old entry alive
	if size <= t.charge && size >= t.charge-t.charge/8 { // safeguard: growth-is-charged
		return // not worth the entry's place
	}
	// Raising a cost in ristretto evicts nothing, so the entry applies afresh.
	b.Remove(t)
	t.charge = size
	b.bytes += size
	b.arrivals++
	b.enqueue(t)
}

// Remove voids t, whose owner has dropped the entry.
func (b *Budget) Remove(t *Ticket) {
	b.bytes -= t.charge
	if t.recent != nil {
		b.dequeue(t)
	} else {
		b.main.remove(t)
	}
}

// Trim evicts entries until the rest fit.
func (b *Budget) Trim() {
	// With fewer requeues than entries, the newest does not come to the front.
	requeues := min(maxRequeues, b.window.Len()/2)
	for b.windowBytes > b.limit/windowShare {
		b.fitPolicy()
		t := b.window.Front().Value.(*Ticket)
		b.dequeue(t)
		uses := t.owner.TakeUses(t.key)
		if uses > 0 && t.laps < maxLaps && requeues > 0 {
			requeues--
			t.laps++
			b.main.record(t, 1)
			b.enqueue(t)
			continue
		}
		t.laps = maxLaps // from now on, it is offered each time that it reaches the front
		b.passOn(t, uses)
		for _, loser := range b.main.offer(t) {
			b.passOn(loser, loser.owner.TakeUses(loser.key))
			if b.arrivals < loser.unseen && requeues > 0 {
				requeues--
				b.enqueue(loser)
				continue
			}
			b.bytes -= loser.charge
			loser.owner.Evict(loser.key)
		}
	}
}

// passOn tells ristretto of t's uses. Half a window of arrivals later, it has seen them.
func (b *Budget) passOn(t *Ticket, uses int) {
	if uses > 0 {
		b.main.record(t, uses)
		t.unseen = b.arrivals + b.window.Len()/2
	}
}

// fitPolicy makes sure that there is a policy, and that its frequency sketch suits
// the number of entries that fit the budget at their present average size.
func (b *Budget) fitPolicy() {
	entries := b.window.Len()
	if b.main != nil {
		entries += len(b.main.held)
	}
	fit := int(float64(entries) * float64(b.limit) / float64(b.bytes))
	switch {
	case b.main == nil:
		b.main = newPolicy(b.limit-b.limit/windowShare, fit)
	case b.main.misfits(fit):
		for _, loser := range b.main.resize(fit) {
			b.enqueue(loser)
		}
	}
}

// Close stops the budget's goroutines. All tickets must have been removed.
func (b *Budget) Close() {
	if b.main != nil {
		b.main.close()
		b.main = nil
	}
}

func (b *Budget) enqueue(t *Ticket) {
	t.recent = b.window.PushBack(t)
	b.windowBytes += t.charge
}

func (b *Budget) dequeue(t *Ticket) {
	b.window.Remove(t.recent)
	t.recent = nil
	b.windowBytes -= t.charge
}

// Charge returns what t counts for: at least its entry's size.
func (t *Ticket) Charge() int64 { return t.charge }
