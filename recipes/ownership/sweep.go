package ownership

import (
	"context"
	"time"
)

// deleteTimeout bounds one attempt to delete an unwanted key.
const deleteTimeout = 2 * time.Second

// sweep deletes the keys that are bound to a live session and have no claim: those
// whose release failed, and those whose create landed after its caller had given up.
// The session lives on for its other claims, so nothing else would free them.
//
// No claim ever adopts a key, so an entry that was unwanted once stays so.
func (r *Registry[T]) sweep() {
	for pause := newBackoff(); r.life.Err() == nil; {
		e := r.takeUnwanted()
		if e == nil {
			select {
			case <-r.sweepNow:
			case <-r.life.Done():
			}
			continue
		}
		ctx, cancel := context.WithTimeout(r.life, deleteTimeout)
		err := r.delete(ctx, e)
		cancel()
		r.check(e.Key()) // brings the key back if it is still unwanted
		if err == nil {
			pause.Reset()
		} else {
			_ = pause.Wait(r.life) // the loop ends with r.life
		}
	}
}

// takeUnwanted picks at random, so that a key that keeps failing holds up no other.
func (r *Registry[T]) takeUnwanted() *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, e := range r.unwanted {
		delete(r.unwanted, key)
		return e
	}
	return nil
}
