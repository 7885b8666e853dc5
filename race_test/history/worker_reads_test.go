package history_test

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/metacache/metacache/cache"
)

// maxReads bounds a worker's record, however long a round takes.
const maxReads = 50_000

// observe records a read. fn may set the revisions and the floors itself.
func (w *worker) observe(rd read, fn func(*read) error) {
	n := w.node
	rd.client, rd.start, rd.owed = w.id, w.run.now(), n.owed()
	rd.before = n.cache.Revision()
	err := fn(&rd)
	if rd.after == 0 {
		rd.after = n.cache.Revision()
	}
	rd.end = w.run.now()
	switch {
	case err == nil:
		n.shown.raise(rd.after)
		w.reads = append(w.reads, rd)
	case rd.kind == "Scan":
		w.excuse("P7", rd.kind, err, append([]error{cache.ErrCompacted}, outages...)...)
	case rd.bounded:
		w.excuse("P7", rd.kind, err, outages...)
	case rd.kind == "Map.Peek":
		w.excuse("P5", rd.kind, err, cache.ErrNotCached)
	default:
		w.excuse("P5", rd.kind, err)
	}
}

// note returns a function that adds a point read's result to rd.
func (rd *read) note(key string) func(*cache.Entry[string], error) error {
	return func(e *cache.Entry[string], err error) error {
		if err != nil && !errors.Is(err, cache.ErrNotFound) {
			return err
		}
		rd.saw = append(rd.saw, sighting{key: key, version: versionOf(e)})
		return nil
	}
}

// noteScan adds a scan of keys to rd. Those that it skips are absent.
func (rd *read) noteScan(keys []string, scan iter.Seq2[*cache.Entry[string], error]) error {
	rd.saw = slices.Grow(rd.saw, len(keys))
	for e, err := range scan {
		if err != nil {
			return err
		}
		i := slices.Index(keys, e.Key())
		if i < 0 {
			return errors.New("a key is foreign or out of order: " + e.Key())
		}
		for _, key := range keys[:i] {
			rd.saw = append(rd.saw, sighting{key: key})
		}
		rd.saw, keys = append(rd.saw, sighting{key: e.Key(), version: versionOf(e)}), keys[i+1:]
	}
	for _, key := range keys {
		rd.saw = append(rd.saw, sighting{key: key})
	}
	return nil
}

// noteFind adds to rd what an index of keys found under a term.
func (rd *read) noteFind(keys []string, term string, find func(string) iter.Seq2[*cache.Entry[string], error]) error {
	first := len(rd.saw)
	err := rd.noteScan(keys, find(term))
	for i := first; i < len(rd.saw); i++ {
		rd.saw[i].term = term
	}
	return err
}

// readMemory makes a burst of reads that need no I/O.
func (w *worker) readMemory(ctx context.Context) {
	n := w.node
	for range min(4, maxReads-len(w.reads)) {
		key, half, term := w.key(), w.rand.IntN(2), indexTerms[w.rand.IntN(len(indexTerms))]
		switch p := w.rand.IntN(20); {
		case p == 0:
			w.readSnapshot(half, term)
		case p == 1:
			w.observe(read{kind: "Mirror.All", bounded: true}, func(rd *read) error { return rd.noteScan(halves[half], n.mirrors[half].All()) })
		case p == 2:
			w.observe(read{kind: "Index.Find", bounded: true}, func(rd *read) error { return rd.noteFind(halves[half], term, n.indexes[half].Find) })
		case p < 5:
			w.observe(read{kind: "Mirror.Peek"}, func(rd *read) error { return rd.note(key)(n.mirrorOf(key).Peek(key)) })
		case p < 12:
			w.observe(read{kind: "Map.Peek"}, func(rd *read) error { return rd.note(key)(n.all.Peek(key)) })
		default:
			w.observe(read{kind: "Mirror.Get", bounded: true}, func(rd *read) error { return rd.note(key)(n.mirrorOf(key).Get(ctx, key)) })
		}
	}
}

// readSnapshot reads both mirrors, and one index, in a snapshot.
func (w *worker) readSnapshot(half int, term string) {
	n := w.node
	w.observe(read{kind: "snapshot"}, func(rd *read) error {
		s := n.cache.Snapshot()
		rd.before, rd.after = s.Revision(), s.Revision()
		return errors.Join(
			rd.noteScan(halves[0], n.mirrors[0].At(s).All()), rd.noteScan(halves[1], n.mirrors[1].At(s).All()),
			rd.noteFind(halves[half], term, n.indexes[half].At(s).Find))
	})
}

// readMap makes a burst of reads that may load.
func (w *worker) readMap(ctx context.Context) {
	for range min(5, maxReads-len(w.reads)) {
		switch key := w.key(); w.rand.IntN(12) {
		case 0:
			w.node.all.Invalidate(key)
		case 1:
			a, b := w.pair()
			w.getMany(ctx, a, b)
		default:
			w.observe(read{kind: "Map.Get", bounded: true}, func(rd *read) error { return rd.note(key)(w.node.all.Get(ctx, key)) })
		}
	}
}

func (w *worker) getMany(ctx context.Context, keys ...string) {
	w.observe(read{kind: "Map.GetMany", bounded: true}, func(rd *read) error {
		entries, err := w.node.all.GetMany(ctx, keys...)
		for i, e := range entries {
			rd.saw = append(rd.saw, sighting{key: keys[i], version: versionOf(e)})
		}
		return err
	})
}

// readFresh makes a read that must see what any writer has been told.
func (w *worker) readFresh(ctx context.Context) {
	n, key := w.node, w.key()
	col := w.collection(key)
	after := func(wait func(known revision) error) func(*read) error {
		return func(rd *read) error {
			known := w.run.known.get()
			if err := wait(known); err != nil {
				return err
			}
			n.synced.raise(known)
			rd.owed = n.owed()
			rd.before = n.cache.Revision()
			return rd.note(key)(col.Get(ctx, key))
		}
	}
	switch w.rand.IntN(5) {
	case 0:
		w.observe(read{kind: "WaitFor+Get", bounded: true}, after(func(known revision) error { return n.cache.WaitFor(ctx, known) }))
	case 1:
		w.refresh(ctx, col, key)
	case 2:
		w.scan(ctx)
	default:
		w.observe(read{kind: "Sync+Get", bounded: true, linearizable: true}, after(func(revision) error { return n.cache.Sync(ctx) }))
	}
}

func (w *worker) refresh(ctx context.Context, col collection, key string) {
	w.observe(read{kind: "Refresh", bounded: true, linearizable: true}, func(rd *read) error { return rd.note(key)(col.Refresh(ctx, key)) })
}

// scan reads from the store all of a collection, or one directory of it.
func (w *worker) scan(ctx context.Context) {
	scan, held, dir := w.node.all.Scan, append([]string{anchor}, keys...), ""
	if half := w.rand.IntN(4); half < len(halves) {
		scan, held = w.node.mirrors[half].Scan, halves[half]
	}
	if w.rand.IntN(2) == 0 {
		dir = directories[w.rand.IntN(len(directories))]
	}
	w.observe(read{kind: "Scan", bounded: true, linearizable: true}, func(rd *read) error { return rd.noteScan(under(dir, held), scan(ctx, dir)) })
}
