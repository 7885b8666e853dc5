package election

import (
	"context"
	"errors"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

// leaveShared is leave for a session that others go on using, so that the key has
// to be deleted by itself.
func (t *Term) leaveShared() error {
	<-t.sent.done // the term has ended, which cancels the write
	// One attempt at a time: a second would find the key gone, and wait for it to land.
	t.leaving <- struct{}{}
	defer func() { <-t.leaving }()
	q := t.e.queue
	switch {
	case t.free.isSet():
	case t.entry.Load() != nil:
		if err := t.deleteKey(); err != nil {
			return err
		}
	case t.inDoubt:
		found, err := q.delete(t.key)
		if err != nil && !t.free.isSet() {
			return err
		}
		if !found {
			t.forget.Do(func() {
				q.deleteIfItLands(t.key, t.session)
				t.unregister()
			})
		}
	}
	t.free.set()
	t.finish()
	return nil
}

// delete deletes the key of a campaign that has given up. It needs no guard, since
// the key is random and nobody else would write it.
func (q *queue) delete(key string) (found bool, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	_, err := q.candidates.Delete(ctx, key)
	if errors.Is(err, cache.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// deleteIfItLands sees to a key whose write had an unknown outcome. The write can
// land for as long as the session lasts, and the key would then lead with nobody
// behind it. Most never do, so the wait keeps the queue open but takes no goroutine.
func (q *queue) deleteIfItLands(key string, session *cache.Session) {
	q.retain()
	waiting, landed := context.WithCancel(session.Context()) // closing the cache ends it too
	q.mu.Lock()
	q.late[key] = landed
	q.mu.Unlock()
	if _, err := q.candidates.Peek(key); err == nil {
		landed()
	}
	context.AfterFunc(waiting, func() {
		defer q.release()
		q.mu.Lock()
		delete(q.late, key)
		q.mu.Unlock()
		for session.Err() == nil {
			if _, err := q.delete(key); err == nil {
				return
			}
			_ = backoff.Sleep(session.Context(), retryPause) // the loop sees the session end
		}
	})
}
