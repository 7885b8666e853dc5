package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A link is the connection that has the watches. It feeds events and replies to a
// tracker in the order of their arrival, and reads what the tracker does not know.
type link struct {
	s    *Store
	conn connection
	kick chan struct{} // tells run to look for work

	// The rest is guarded by s.mu.
	tracker   tree.Tracker
	loading   bool                       // the first scan is not over, so no reply is a mark
	commits   int                        // in flight on conn
	witnesses map[*plan.Witness]struct{} // of the commits in flight on any connection
	denied    map[string]error           // the stamps that could not be read, and why
	breach    error                      // why the first cut did not continue the history
	zxid      int64                      // of the last mark

	round    int            // counts run's reads
	cutRound int            // the round of the last cut
	recent   map[string]int // the last round in which each path had to be read
}

// A node that changes again before it is read spoils every mark in between, and a
// few busy nodes can take turns at that for ever. So after stuckRounds without a
// cut, a read also takes the nodes of the last recentRounds, changed or not. If they
// have changed by the time the server answers, the reply itself makes them known.
const (
	stuckRounds  = 2
	recentRounds = 64
)

var errLinkLost = errors.New("the connection was lost")

func newLink(s *Store, conn connection) *link {
	return &link{
		s: s, conn: conn, kick: make(chan struct{}, 1),
		loading: true, witnesses: map[*plan.Witness]struct{}{}, denied: map[string]error{}, recent: map[string]int{},
	}
}

func (l *link) wake() {
	select {
	case l.kick <- struct{}{}:
	default:
	}
}

// latestLocked returns the last known state of path, and whether it is current.
func (l *link) latestLocked(path string) (n *tree.Node, current bool) {
	n, current, changed := l.tracker.Pending(path)
	switch {
	case changed:
		return n, current
	case l.s.link == l:
		return l.s.history.Tree().Get(path), true
	}
	return nil, !l.loading
}

func (l *link) eventLocked(ev wire.Event) {
	if plan.Ignored(ev.Path) {
		return
	}
	var stamp *tree.Node
	if !plan.Within(ev.Path, l.s.layout.Stamps) {
		for w := range l.witnesses {
			w.See(ev)
		}
	} else if n, current := l.latestLocked(ev.Path); current && ev.Type == wire.Changed {
		stamp = n
	}
	switch {
	case ev.Type == wire.Deleted:
		l.s.deletions++
		l.tracker.Became(ev.Path, nil)
	case stamp != nil: // only its version matters, so it need not be read
		next := *stamp
		next.Version++
		l.tracker.Became(ev.Path, &next)
		for w := range l.witnesses {
			w.SeeStamp(ev.Path, next.Version)
		}
	default:
		l.tracker.Changed(ev.Path, ev.Type == wire.Created)
	}
	if l.commits == 0 { // or else the event may be our own, which the reply will explain
		l.wake()
	}
}

// observeLocked takes the state that a reply shows for path.
func (l *link) observeLocked(path string, n *tree.Node) {
	delete(l.denied, path)
	wasUnknown := l.tracker.Learn(path, n)
	if wasUnknown {
		return
	}
	if known, current := l.latestLocked(path); !current {
		l.tracker.Became(path, n)
	} else if !n.Same(known) {
		l.failBlindLocked(fmt.Errorf("%q has changed without an event, as happens while an ACL hides a node", path))
	}
}

// failBlindLocked ends the link because it has missed changes, or may have.
func (l *link) failBlindLocked(cause error) {
	l.s.blind = true
	l.conn.Fail(cause)
}

// markLocked takes a reply, after observeLocked has taken what it shows.
func (l *link) markLocked(r wire.Reply) {
	if l.loading || r.Code != wire.OK || l.conn.Err() != nil {
		return
	}
	if r.Zxid < max(l.zxid, 1) {
		l.conn.Fail(refusal{fmt.Errorf("the server sent the zxid %d after %d: unlike ZooKeeper's, its replies do not say which state they show", r.Zxid, l.zxid)})
		return
	}
	l.zxid = r.Zxid
	for _, cut := range l.tracker.Mark(r.Zxid) {
		l.cutRound = l.round
		l.s.publishLocked(l, cut)
	}
	if l.tracker.Blocked() {
		l.wake()
	}
}

func (l *link) mark(r wire.Reply) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	l.markLocked(r)
}

// run reads what has changed, and keeps the session alive, until the link fails.
func (l *link) run(ctx context.Context) error {
	heartbeat := min(l.conn.Session().Timeout/3, l.s.cfg.silence())
	timer := time.NewTimer(heartbeat)
	defer timer.Stop()
	announced := false
	for last := (time.Time{}); ; {
		l.s.mu.Lock()
		wait := l.s.wanted.interval(l.s.history.Head(), heartbeat) - time.Since(last)
		due := wait <= 0 || l.tracker.Blocked() || l.tracker.Unmarked() && l.commits == 0
		var paths []string
		if due {
			paths = l.nextRoundLocked()
			l.s.wanted.polled()
		}
		live, breach := l.s.link == l, l.breach
		l.s.mu.Unlock()
		if live && !announced {
			announced = true
			l.announce(breach)
		}

		var err error
		switch {
		case len(paths) > 0:
			last = time.Now()
			_, err = l.read(ctx, paths)
		case due:
			last = time.Now()
			_, err = l.conn.Do(ctx, wire.Ping(), l.mark)
		default:
			timer.Reset(wait)
			select {
			case <-l.kick:
			case <-timer.C:
			case <-l.conn.Done():
				err = errLinkLost
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (l *link) announce(breach error) {
	log := l.s.cfg.Logger.With(slog.String("server", l.s.cfg.Servers[l.conn.server]))
	log.Info("following ZooKeeper")
	if errors.Is(breach, store.ErrRestored) {
		log.Error("ZooKeeper has lost history", slog.Any("cause", breach))
	} else if breach != nil {
		log.Warn("ZooKeeper may have lost history", slog.Any("cause", breach))
	}
}

// nextRoundLocked returns the paths to read next.
func (l *link) nextRoundLocked() []string {
	l.round++
	if l.round%recentRounds == 0 {
		kept := map[string]int{} // a new map, since one never shrinks
		for path, round := range l.recent {
			if l.round-round <= recentRounds {
				kept[path] = round
			}
		}
		l.recent = kept
	}
	paths := slices.Collect(l.tracker.Unknown())
	for _, path := range paths {
		l.recent[path] = l.round
	}
	if l.round-l.cutRound > stuckRounds {
		for path, round := range l.recent {
			if round != l.round {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// reach waits for a cut at or after zxid, which must be on its way: a mark, or a
// commit with events. It fails with errLinkLost if the link ends first.
func (l *link) reach(ctx context.Context, zxid int64) error {
	err := l.s.await(ctx, func() (bool, error) {
		if l.s.link != l {
			return false, errLinkLost
		}
		return l.s.history.Head() >= zxid, nil
	})
	if err != nil && !errors.Is(err, errLinkLost) {
		return delayed{err, "the store has found no consistent state: nodes are changing again before they can be read"}
	}
	return err
}

// sync waits until the history has every write that was completed before the call.
func (s *Store) sync(ctx context.Context) error {
	for {
		l, err := s.connected(ctx)
		if err != nil {
			return err
		}
		r, err := l.conn.Do(ctx, barrier(), l.mark)
		if err == nil {
			err = l.reach(ctx, r.Zxid)
		} else if r.Code != wire.OK {
			l.conn.Fail(err)
		}
		if err == nil || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return err
		}
	}
}
