package sim_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A follower carries out what the real machine decides, as package driver does, but in
// steps. It decides nothing itself.
type follower struct {
	w       *world
	machine *follow.Machine
	timer   time.Time
	task    follow.Task
	job     *job
	result  follow.Input // of the task, which the machine has yet to get
	watch   *watch
	// tries counts the watches that were opened since the store last changed.
	tries int

	// era is the store's when the cache last reloaded, or showed that it had lost nothing.
	era     int
	history history // of that era, as far as it has been applied

	// These stand, in fingerprints, for what the state keeps to itself.
	heldWhenLost string
	gaps         int
}

// A watch is a watcher of the model store.
type watch struct {
	era     int // that it is connected to
	cluster string
	yielded history
	ended   bool
	closed  bool
}

var errDenied = errors.New("permission denied")

func (f *follower) step(input follow.Input) {
	w := f.w
	for _, action := range f.machine.Step(w.now, input) {
		switch a := action.(type) {
		case follow.BeginEpoch:
			w.require(int(a.Epoch) <= w.era, "P6: a false alarm begins epoch %d", a.Epoch)
			if !w.state.Head().Restored {
				f.heldWhenLost = w.held()
			}
			w.state.BeginEpoch(a.Epoch)
		case follow.CloseWatch:
			if f.watch != nil {
				f.watch.closed = true
			}
		case follow.GoOffline:
			w.state.StartOffline(a.Saved.Revision, a.Saved.Cluster)
		case follow.Refuse:
			held := strings.Contains(f.heldWhenLost, "created") || len(w.clients) > 0 // whose holds may keep a key
			w.require(held, "P6: a cache with nothing to lose refuses the store")
			oldest := f.watch.yielded.get(f.watch.yielded.revision(), "a")
			isBackup := f.watch.cluster == w.state.Head().Cluster && oldest.Created == first
			// Once it has seen an emptied store, only a key that it holds can show that its own is back.
			w.require(!isBackup || w.heardStranger && !w.checker.holdsOurs && !w.sharesKey(), "P6: the cache refuses a backup of its own cluster")
			w.require(w.state.Head().Refusal == nil, "a cache that refuses its store judges it anew")
			w.state.Refuse(a.Err)
		case follow.SetStale:
			w.state.SetStale(a.Stale)
		case follow.SetTimer:
			f.timer = a.At
		case follow.Task:
			f.begin(a)
		}
	}
}

func (f *follower) begin(task follow.Task) {
	w := f.w
	w.require(f.task == nil, "the machine begins %T during %T", task, f.task)
	switch task.(type) {
	case follow.Search, follow.Reload, follow.Verify, follow.Follow, follow.Await:
		w.require(!f.watch.closed && !f.watch.ended, "the machine begins %T on a watch that is over", task)
	}
	f.task = task
}

// report gives the machine the result of its task.
func (f *follower) report(result follow.Input) {
	w, task := f.w, f.task
	f.task, f.job, f.result = nil, nil, nil
	f.step(result)
	w.require(f.task != nil, "P6: the machine has no task after %T", task)
	_, followsOn := f.task.(follow.Follow)
	if _, verified := task.(follow.Verify); verified && result == (follow.Done{}) {
		w.require(followsOn || w.state.Head().Restored, "P8: a watch that was verified is given up")
	}
	_, verifies := f.task.(follow.Verify)
	phase := f.machine.Phase()
	w.require(followsOn == (phase == follow.Live) && verifies == (phase == follow.Verifying), "the machine is %s, and begins %T", phase, f.task)
	giveUp, givesUp := f.task.(follow.GiveUp)
	w.require(givesUp == (result == follow.Failed{Err: errDenied}), "P7: after %v, the opening fails with %v", result, giveUp.Err)
}

func (f *follower) actions() []action {
	w := f.w
	switch {
	case f.result != nil:
		return []action{{fmt.Sprintf("%T ends with %T%v", f.task, f.result, f.result), func() { f.report(f.result) }}}
	case f.job != nil:
		return []action{{fmt.Sprintf("%T goes on", f.task), func() { f.job.resume(); f.settle() }}}
	}
	switch task := f.task.(type) {
	case follow.Watch:
		all := []action{{"open a watch", f.openWatch}}
		if w.connecting() && w.saved != nil {
			all = append(all, action{"the store denies the watch", func() { f.report(follow.Failed{Err: errDenied}) }})
		}
		return all
	case follow.Pause:
		if f.tries > 0 && w.down {
			return nil // the next try would end as the last did
		}
		return []action{{"end the pause", func() { f.report(follow.Done{}); f.openWatch() }}}
	case follow.Follow:
		return f.watchActions(task.Epoch)
	case follow.Await:
		return f.watchActions(task.Epoch)
	case follow.GiveUp:
		return nil
	}
	return []action{{fmt.Sprintf("%T begins", f.task), f.startJob}}
}

func (f *follower) openWatch() {
	w := f.w
	f.tries++
	w.require(f.tries <= 3, "P6: the follower goes round in circles")
	if w.down {
		f.report(follow.Failed{Err: store.ErrUnavailable})
		return
	}
	f.result = follow.Watching{Start: *w.ask(), Cluster: w.store.cluster}
	f.watch = &watch{era: w.era, cluster: w.store.cluster, yielded: w.store.history}
}

func (f *follower) startJob() {
	w, watch := f.w, f.watch
	f.job = w.newJob(func() bool { return watch.closed }, func(read state.Reader) error {
		switch task := f.task.(type) {
		case follow.Search:
			found, err := w.state.Search(read, task.Revision)
			f.result = follow.Searched{Evidence: found}
			return err
		case follow.Reload:
			return f.reload(read, task.Target)
		}
		f.gaps++
		return w.state.Verify(read)
	})
	f.settle()
}

func (f *follower) reload(read state.Reader, to state.Target) error {
	w := f.w
	if err := w.vet(read, to); err != nil {
		return err
	}
	if f.watch.era == f.era {
		f.history = f.watch.yielded // which continues the old one, so both sides can be checked
	}
	err := w.state.Reload(read, to, func() error {
		if f.watch.era != w.era && w.store.revision() != to.Revision {
			return store.ErrUnavailable
		}
		return nil
	})
	if err == nil {
		f.gaps++
		f.heldWhenLost = ""
		w.reloaded()
	}
	return err
}

// settle notes the result of a job that is over.
func (f *follower) settle() {
	switch {
	case !f.job.over:
	case f.job.err != nil:
		f.result = follow.Failed{Err: f.job.err}
	case f.result == nil:
		f.result = follow.Done{}
		f.adopt()
	}
}

// adopt says that the cache now claims to hold the history of its watch.
func (f *follower) adopt() {
	w := f.w
	w.require(!w.checker.holdsOurs || !w.store.foreign || f.watch.era != w.era, "W11: the cache accepts a store that is not its own")
	f.era, f.history = f.watch.era, f.watch.yielded
}

// watchActions are all that the store's contract lets the watcher yield next.
func (f *follower) watchActions(epoch state.Epoch) (all []action) {
	w, watch := f.w, f.watch
	at := watch.yielded.revision()
	end := func(err error) action {
		return action{"the watch ends: " + err.Error(), func() { watch.ended = true; f.report(follow.Failed{Err: err}) }}
	}
	switch {
	case watch.closed:
		return []action{end(context.Canceled)}
	case watch.era != w.era:
		return f.reconnections(epoch, end)
	case at < w.store.compacted:
		all = append(all, end(store.ErrCompacted))
	case w.reconnects > 0:
		for _, a := range f.reconnections(epoch, end) {
			all = append(all, action{a.name, func() { w.reconnects--; f.tries = 0; a.do() }})
		}
	}
	if w.breaches > 0 && at < w.store.revision() {
		all = append(all, action{"the watch drops an event, and is then caught", func() {
			w.breaches--
			f.era, f.tries = -1, 0
			f.apply(epoch, store.Batch{Revision: at + 1})
			end(contract.ErrBreach).do()
		}})
	}
	var backlog []store.Batch
	for rev := at + 1; rev <= min(w.store.revision(), at+3); rev++ {
		backlog = append(backlog, w.store.batch(rev))
		batches := backlog
		all = append(all, action{fmt.Sprint("apply up to revision ", rev), func() { f.apply(epoch, batches...) }})
	}
	return all
}

func (f *follower) reconnections(epoch state.Epoch, end func(error) action) []action {
	w, watch := f.w, f.watch
	at := watch.yielded.revision()
	all := []action{end(store.ErrCompacted)} // which a watcher may say whenever it has no proof
	continues := watch.cluster == w.store.cluster && w.store.agrees(watch.yielded, at)
	if !continues {
		all = append(all, end(store.ErrRestored))
	}
	if watch.cluster != w.store.cluster || at < w.store.compacted || at > w.store.revision() {
		return all
	}
	if continues && at < w.store.revision() {
		all = append(all, action{"the watch resumes", func() {
			resumed := w.store.batch(at + 1)
			resumed.Resumed, watch.era = true, w.era
			if f.awaiting() {
				f.result = follow.Unproven{}
				return
			}
			f.apply(epoch, resumed)
			f.adopt()
		}})
	}
	return append(all, action{"the watch resumes without proof", func() {
		watch.era, watch.yielded = w.era, w.store.history[:at+1]
		f.result = follow.Unproven{}
	}})
}

func (f *follower) awaiting() bool { return f.machine.Phase() == follow.Refused }

func (f *follower) apply(epoch state.Epoch, batches ...store.Batch) {
	w := f.w
	f.watch.yielded = w.store.history[:batches[len(batches)-1].Revision+1]
	if f.awaiting() {
		for _, b := range batches {
			w.state.Discount(b.Events)
			f.heldWhenLost += fmt.Sprint(b.Events)
		}
		return
	}
	f.history = f.watch.yielded
	err := w.state.Apply(epoch, batches...)
	w.require(err == nil, "P1: the events do not fit what the cache holds: %v", err)
}

func (f *follower) fingerprint(b io.Writer) {
	dump(b, reflect.ValueOf(f.machine).Elem())
	fmt.Fprint(b, f.timer.Unix(), f.job, f.result, f.tries, f.era, f.heldWhenLost)
	if f.watch != nil && !f.watch.closed {
		fmt.Fprint(b, *f.watch)
	}
}

// A syncer confirms the cache, as Sync does, and the driver of a stale cache.
type syncer struct {
	w       *world
	began   time.Time
	at      *state.Point
	reached bool
}

func (s *syncer) actions() []action {
	w, h := s.w, s.w.state.Head()
	ask := func() { s.began, s.at = w.now, w.ask() }
	switch {
	case s.at == nil && h.Stale && w.follower.machine.Phase() == follow.Live:
		return []action{{"a stale cache asks for the revision", ask}}
	case s.at == nil && w.state.Known().Revision > w.store.revision() && !w.down:
		return []action{{"an idle cache asks for the revision", ask}} // at other times that changes nothing
	case s.at == nil && w.syncs > 0 && !w.down:
		return []action{{"Sync asks for the revision", func() { w.syncs--; ask() }}}
	case s.at == nil:
		return nil
	case s.reached:
		return []action{{"the cache is confirmed", func() {
			w.follower.step(follow.Confirmed{Epoch: s.at.Epoch, AsOf: s.began})
			*s = syncer{w: w}
		}}}
	case h.Epoch != s.at.Epoch || h.Refusal != nil:
		return []action{{"the confirmation fails", func() {
			w.follower.step(follow.Unconfirmed{Err: store.ErrRestored})
			*s = syncer{w: w}
		}}}
	case h.Reached(s.at.Revision):
		return []action{{"the confirmation's wait ends", func() { s.reached = true }}}
	}
	return nil
}

func (s *syncer) fingerprint(b io.Writer) { fmt.Fprint(b, s.began.Unix(), s.at, s.reached) }
