package load

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

const (
	// maxRead is the most keys of one caller that go in one read. The store must
	// answer a read within the timeout, however many round trips it makes of it.
	maxRead = 1024
	// window is the most keys of one caller that are in flight.
	window = 4 * maxRead
)

// A Source is the store, as the follower places its answers in history.
type Source interface {
	// Fetch reads keys linearizably, within a timeout, and returns those that exist.
	Fetch(keys []store.Range) (state.Point, []store.KeyValue, error)
	// AwaitDue returns once the cache has reached a point that the store has, or
	// that point's epoch has ended. hasEvent says that it changed the cache's prefix.
	AwaitDue(at state.Point, hasEvent bool) error
}

// A Loader loads keys for all of a state's maps.
type Loader struct {
	state    *state.State
	source   Source
	recorder *observe.Recorder
	batcher  *Batcher[state.Load]
	// flightOf has the loads whose flights have not ended. It is guarded by the
	// batcher's lock, which is taken before the state's.
	flightOf map[state.Load]*flight[state.Load]
	failed   atomic.Uint64
}

// NewLoader returns a loader that must be closed after state is shut.
func NewLoader(s *state.State, source Source, recorder *observe.Recorder) *Loader {
	l := &Loader{state: s, source: source, recorder: recorder, flightOf: map[state.Load]*flight[state.Load]{}}
	l.batcher = NewBatcher(2, l.send) // the store works on one read while the callers of the other run
	return l
}

// Close waits for the loads in flight.
func (l *Loader) Close() { l.batcher.Close() }

// Failed counts the loads that ended in an error.
func (l *Loader) Failed() uint64 { return l.failed.Load() }

// Entries returns the entries of keys, all as of one revision, and loads those that
// m lacks. It waits for the first key that has no entry, until an event fills that or
// its read ends, and then looks again.
func Entries[T any](ctx context.Context, l *Loader, m *state.Map[T], keys ...string) (_ []*state.Entry[T], failure error) {
	var miss observe.Call // begins only if there is a load to wait for
	defer func() { miss.End(failure) }()
	var few [2]*flight[state.Load]
	hold := m.Acquire(keys...)
	defer hold.Release()
	for n := window; ; {
		if ctx.Err() != nil {
			n = 0
		}
		p, joined, result, err := poll(l, hold, n, few[:0])
		if p.Entries != nil || err != nil {
			return p.Entries, err
		}
		if n == 0 {
			return nil, ctx.Err()
		}
		if !miss.Begun() {
			ctx, miss = l.recorder.Begin(ctx, observe.Miss, "miss", p.Awaited.StoreKey())
		}
		for _, b := range joined {
			b.trace.Join(ctx)
		}
		select {
		case <-p.Awaited.Over():
		case <-ctx.Done():
			return nil, ctx.Err()
		case r := <-result:
			if r.Err != nil && !isOver(p.Awaited) {
				return nil, r.Err
			}
		}
	}
}

// poll polls hold, sends the loads that this starts, and returns a channel for the
// result of the flight that has the awaited one. It appends those flights to flights.
func poll[T any](l *Loader, hold *state.Hold[T], window int, flights []*flight[state.Load]) (p state.Poll[T], _ []*flight[state.Load], result <-chan singleflight.Result, err error) {
	b := l.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	// The state is shut before the batcher is closed, and then this fails.
	p, err = hold.Poll(window)
	if p.Awaited == nil {
		return p, nil, nil, err
	}
	for loads := range slices.Chunk(p.Started, maxRead) {
		joined := b.addLocked(loads)
		r := b.resultLocked(joined)
		flights = append(flights, joined)
		for _, load := range loads {
			l.flightOf[load] = joined
		}
		if loads[0] == p.Awaited {
			result = r
		}
	}
	if result == nil {
		// Its flight has not ended, since that completes it and then needs our lock.
		result = b.resultLocked(l.flightOf[p.Awaited])
		flights = append(flights, l.flightOf[p.Awaited])
	}
	return p, flights, result, nil
}

func isOver(load state.Load) bool {
	select {
	case <-load.Over():
		return true
	default:
		return false
	}
}

// send reads the keys of a flight, and completes every one of its loads.
func (l *Loader) send(loads []state.Load, readDone func()) error {
	defer func() {
		l.batcher.mu.Lock()
		defer l.batcher.mu.Unlock()
		for _, load := range loads {
			delete(l.flightOf, load)
		}
	}()
	keys := make([]store.Range, len(loads))
	for i, load := range loads {
		keys[i].Key = load.StoreKey()
	}
	at, found, err := l.source.Fetch(keys)
	readDone()
	if err != nil {
		return l.fail(loads, err)
	}
	byMap := map[uint64][]result{}
	for i, load := range loads {
		kv := store.KeyValue{Key: keys[i].Key}
		if len(found) > 0 && found[0].Key == kv.Key {
			kv, found = found[0], found[1:]
		}
		byMap[load.MapID()] = append(byMap[load.MapID()], result{load: load, kv: kv})
	}
	// Each map has a goroutine, so that a slow codec delays no other map's callers.
	var others errgroup.Group
	for id, results := range byMap {
		if id != loads[0].MapID() {
			others.Go(func() error { return l.completeWhenVisible(decode(at, results)) })
		}
	}
	err = l.completeWhenVisible(decode(at, byMap[loads[0].MapID()]))
	return cmp.Or(others.Wait(), err)
}

type result struct {
	load      state.Load
	kv        store.KeyValue // only its Key if that is absent
	visibleAt state.Point
}

// decode decodes results that were read at a point, and drops those that an event has
// overtaken.
func decode(at state.Point, results []result) []result {
	results = slices.DeleteFunc(results, func(r result) bool { return isOver(r.load) })
	for i := range results {
		results[i].visibleAt = results[i].load.Decode(at, results[i].kv)
	}
	return results
}

// completeWhenVisible completes each load once the cache has caught up with it.
func (l *Loader) completeWhenVisible(results []result) error {
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.visibleAt.Revision, b.visibleAt.Revision) })
	loads := make([]state.Load, len(results))
	for i, r := range results {
		loads[i] = r.load
	}
	for done := 0; done < len(results); {
		next := results[done]
		if err := l.source.AwaitDue(next.visibleAt, next.kv.Created != 0); err != nil {
			return l.fail(loads[done:], err)
		}
		h, end := l.state.Head(), done+1
		for end < len(results) && h.Reached(results[end].visibleAt.Revision) {
			end++
		}
		l.state.CompleteLoads(loads[done:end]...)
		done = end
	}
	return nil
}

func (l *Loader) fail(loads []state.Load, err error) error {
	l.failed.Add(uint64(len(loads)))
	l.state.FailLoads(loads...)
	return err
}
