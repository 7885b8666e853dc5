package election

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/cache"
)

// leaveShared is leave for a session that others go on using, so that the key has
// to be deleted by itself.
func (t *Term) leaveShared() error {
	<-t.sent.done // the term has ended, which cancels the write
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
				q.retain()
				go q.deleteIfItLands(t.key, t.session)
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

// deleteIfItLands waits for a key whose write had an unknown outcome. The write can
// land for as long as the session lasts, and the key would then lead with nobody
// behind it. It releases the queue when it is done.
func (q *queue) deleteIfItLands(key string, session *cache.Session) {
	defer q.release()
	landed := newFlag()
	q.mu.Lock()
	q.late[key] = landed
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.late, key)
	}()
	if _, err := q.candidates.Peek(key); err == nil {
		landed.set()
	}
	var retry <-chan time.Time
	for first := landed.done; ; first, retry = nil, time.After(retryPause) {
		select {
		case <-first:
		case <-retry:
		case <-session.Context().Done(): // closing the cache ends it too
			return
		}
		if _, err := q.delete(key); err == nil {
			return
		}
	}
}
