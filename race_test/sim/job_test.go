package sim_test

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A job is a call that reads the store several times, such as a reload. It is a coroutine,
// which pauses after each read so that anything else can happen.
type job struct {
	next  func() (struct{}, bool)
	abort func()
	seen  string // all that it has seen of the cache and the store
	over  bool
	err   error
}

// newJob runs call up to its first pause. Its reads fail once cutShort says so.
func (w *world) newJob(cutShort func() bool, call func(state.Reader) error) *job {
	j := new(job)
	j.next, j.abort = iter.Pull(func(pause func(struct{}) bool) {
		j.err = call(func(req store.ReadRequest, take func(store.Page) error) error {
			if cutShort() || w.state.Head().Closed {
				return context.Canceled
			}
			page, err := w.store.read(req)
			j.seen += fmt.Sprint(w.held(), page, err)
			if !pause(struct{}{}) || err != nil {
				return cmp.Or(err, context.Canceled)
			}
			return take(page)
		})
	})
	j.resume()
	return j
}

func (j *job) resume() {
	_, paused := j.next()
	j.over = !paused
}

// stop does nothing if j is nil.
func (j *job) stop() {
	if j != nil {
		j.abort()
	}
}

func (j *job) String() string {
	switch {
	case j == nil:
		return "none"
	case j.over:
		return fmt.Sprint("over", j.err)
	}
	return j.seen
}
