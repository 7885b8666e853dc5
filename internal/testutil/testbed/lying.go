package testbed

import (
	"context"

	"github.com/metacache/metacache/store"
)

// Lying returns a store that passes each event of st's watches through lie, which may change
// the event, or drop it by returning false.
func Lying(st store.Store, lie func(*store.Event) bool) store.Store { return lyingStore{st, lie} }

type lyingStore struct {
	store.Store
	lie func(*store.Event) bool
}

type lyingWatcher struct {
	store.Watcher
	lie func(*store.Event) bool
}

func (s lyingStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	return lyingWatcher{w, s.lie}, err
}

func (w lyingWatcher) Next() (store.Batch, error) {
	b, err := w.Watcher.Next()
	events := b.Events
	b.Events = nil
	for _, ev := range events {
		if w.lie(&ev) {
			b.Events = append(b.Events, ev)
		}
	}
	return b, err
}
