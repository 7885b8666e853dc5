package contract

import (
	"context"
	"strings"

	"github.com/metacache/metacache/store"
)

func (s checked) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	return &watcher{Watcher: w, req: req, merges: s.Limits().MergesCommits}, nil
}

type watcher struct {
	store.Watcher
	req    store.WatchRequest
	merges bool
	last   store.Revision // of the last batch; zero before the first
	err    error          // the breach, which ends the watch
}

func (w *watcher) Next() (store.Batch, error) {
	if w.err != nil {
		return store.Batch{}, w.err
	}
	b, err := w.Watcher.Next()
	if err != nil {
		return store.Batch{}, err
	}
	w.err = w.check(b)
	if w.err != nil {
		return store.Batch{}, w.err
	}
	w.last = b.Revision
	return b, nil
}

func (w *watcher) check(b store.Batch) error {
	switch {
	case b.Unproven && (!w.req.Verifies || b.Revision != w.last || w.last == 0 || len(b.Events) > 0):
		return Breach("its watch yielded an unproven batch, of revision %d, that does not just repeat revision %d", b.Revision, w.last)
	case b.Revision <= w.last && !b.Unproven:
		return Breach("its watch yielded revision %d after revision %d", b.Revision, w.last)
	case w.last == 0 && len(b.Events) > 0:
		return Breach("its watch began with events, and not with a progress mark")
	}
	for i := range b.Events {
		if err := w.checkEvent(&b.Events[i], b.Revision); err != nil {
			return err
		}
	}
	if key, found := repeatedKey(b.Events); found { // safeguard: one-event-for-a-key
		return Breach("revision %d has more than one event for %q", b.Revision, key)
	}
	return nil
}

func (w *watcher) checkEvent(ev *store.Event, rev store.Revision) error {
	switch {
	case ev.Key == "" || !strings.HasPrefix(ev.Key, w.req.Prefix):
		return Breach("revision %d has an event for %q, which is not a key under %q", rev, ev.Key, w.req.Prefix)
	case ev.Modified != rev && (!w.merges || ev.Modified <= w.last || ev.Modified > rev):
		return Breach("revision %d has an event for %q from revision %d", rev, ev.Key, ev.Modified)
	case ev.Deleted && ev.Created != 0:
		return Breach("revision %d has a deletion of %q that also has it exist", rev, ev.Key)
	case ev.Deleted:
		return nil
	case w.last < ev.Created && ev.Created < rev && !w.merges:
		return Breach("its watch skipped revision %d, which created %q", ev.Created, ev.Key)
	}
	return checkVersion(&ev.KeyValue, rev)
}

// repeatedKey finds a key that has two events. The largest batches are deletions
// of a range, which come in key order and so need no set.
func repeatedKey(events []store.Event) (key string, found bool) {
	ascending := true
	for i := 1; i < len(events) && ascending; i++ {
		ascending = events[i-1].Key < events[i].Key
	}
	if ascending {
		return "", false
	}
	seen := make(map[string]bool, len(events))
	for i := range events {
		if seen[events[i].Key] {
			return events[i].Key, true
		}
		seen[events[i].Key] = true
	}
	return "", false
}
