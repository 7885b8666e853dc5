package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// ErrForeignWrite means that a commit was applied, but that another program had
// just created a guarded node once more, set its data to null, or created a node in a
// deleted range. ZooKeeper cannot refuse such a commit, and the store can only see it
// afterwards. An error that matches it also matches [store.ErrUnknownOutcome].
var ErrForeignWrite = errors.New("written, but another program's write slipped past a guard")

// errReplan means that nothing was written, and that the history has moved on.
var errReplan = errors.New("plan again")

// Commit implements [store.Store]. It compares the guards with the store's copy of
// the tree, and sends one multi that fails unless the tree is still like that. If
// it does fail, Commit plans again from a newer copy.
//
// Missing parents are created as directories. Commit refuses what a tree of znodes
// cannot do, as [store.Limits] describes.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (res store.Result, err error) {
	err = s.call(ctx, "commit", func(ctx context.Context) error {
		if err := cmp.Or(txn.Validate(s.Limits()), s.layout.CheckTxn(txn)); err != nil {
			return err
		}
		s.mu.Lock()
		c := commit{s: s, txn: txn, cluster: s.history.Identity(), restores: s.restores}
		err = s.unheededRestoreLocked()
		s.mu.Unlock()
		if err != nil {
			return err
		}
		if err := recheck.Err(ctx); err != nil {
			return err
		}
		for {
			res, err = c.try(ctx)
			if !errors.Is(err, errReplan) {
				break
			}
		}
		timedOut := ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, store.ErrUnknownOutcome)
		if timedOut && c.overtaken > 1 {
			return delayed{err, fmt.Sprintf("other writes have overtaken the transaction %d times", c.overtaken)}
		}
		return err
	})
	return res, err
}

// A commit is one call of Commit.
type commit struct {
	s         *Store
	txn       store.Txn
	cluster   string // the history's identity when the call began
	restores  int    // Store.restores at that time; a backup may have the same identity
	fresh     bool   // the history has all that was completed before the call
	overtaken int    // plans that came too late
}

// try makes one plan, and carries it out.
func (c *commit) try(ctx context.Context) (store.Result, error) {
	s := c.s
	l, err := s.connected(ctx)
	if err != nil {
		return store.Result{}, err
	}
	s.mu.Lock()
	p, err := c.planLocked(l)
	head := s.history.Head()
	writes := err == nil && (len(c.txn.Puts) > 0 || p.Deleted > 0 || p.Tidies)
	// A multi may be planned from an old cut, since ZooKeeper checks it against the tree.
	// An answer that the store gives by itself, such as a conflict, needs a fresh cut. So
	// does refusing another store's lease: the key may exist by now, and then any store
	// can write it.
	needsFresh := !writes || p.NeedsFreshCut || p.Lease != 0 && s.leases[p.Lease] == nil
	stale := s.link != l || needsFresh && !c.fresh
	if !stale && writes && p.Needed() && p.Outdated(l.tracker.Created) {
		stale, c.overtaken = true, c.overtaken+1
	}
	if !stale && writes && !p.NeedsScaffold && p.Needed() {
		l.witnesses[&p.Witness] = struct{}{}
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(l.witnesses, &p.Witness)
		}()
	}
	s.mu.Unlock()
	if s.onPlanned != nil && writes && !stale {
		s.onPlanned()
	}

	switch {
	case stale:
		return store.Result{}, c.catchUp(ctx, l)
	case err != nil || ctx.Err() != nil:
		return store.Result{}, cmp.Or(err, ctx.Err())
	case !writes:
		return p.Unwritten(head), nil
	case p.NeedsScaffold:
		return store.Result{}, cmp.Or(l.scaffold(ctx), errReplan)
	}
	return c.send(ctx, l, p)
}

// send commits p, and reports what another program has slipped past its guards.
func (c *commit) send(ctx context.Context, l *link, p *plan.Plan) (store.Result, error) {
	// A server refuses a request that is too large by itself, but not one that grows in its log.
	if logged := c.s.layout.LoggedSize(&p.Multi); logged > p.Multi.Size() {
		if err := c.s.checkMaxRequest(ctx, logged); err != nil {
			return store.Result{}, err
		}
	}
	send := c.sendOnLink
	if p.Lease != 0 {
		send = c.sendOnLease
	}
	res, err := send(ctx, l, p)
	if err == nil {
		err = l.checkHadData(ctx, p.MustHaveData, res.Revision)
	}
	if err != nil {
		return store.Result{}, err
	}
	return res, nil
}

func (c *commit) planLocked(l *link) (*plan.Plan, error) {
	h := &c.s.history
	if h.Identity() != c.cluster || c.s.restores != c.restores {
		return nil, fmt.Errorf("%w: the servers came back with other data, or none, while the commit waited", store.ErrRestored)
	}
	if failed := plan.Failed(c.txn, h.Tree()); failed != nil {
		return nil, &store.ConflictError{Failed: failed, Revision: store.Revision(h.Head())}
	}
	if len(c.txn.Puts)+len(c.txn.Deletes) > 0 {
		if err := cmp.Or(l.deniedLocked(), c.s.layout.CheckFormat(h.Tree())); err != nil {
			return nil, err
		}
	}
	return plan.New(c.s.layout, c.txn, h.Tree())
}

// catchUp returns errReplan once the history is fresh.
func (c *commit) catchUp(ctx context.Context, l *link) error {
	c.fresh = true
	l.rereadDenied(ctx)
	return cmp.Or(c.s.sync(ctx), errReplan)
}

// sendOnLink commits p on the link. There its reply tells the tracker what was written,
// and comes right after its own events.
func (c *commit) sendOnLink(ctx context.Context, l *link, p *plan.Plan) (store.Result, error) {
	s := c.s
	var out plan.Outcome // these two are the reader's, until the reply has been waited for
	var slipped string
	request := p.Multi.Request()
	s.mu.Lock()
	l.commits++
	s.mu.Unlock()
	r, err := l.conn.Send(request, func(r wire.Reply) {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.commits--
		if _, code := r.Failure(); code == wire.OK {
			out, slipped = p.Outcome(r), p.Slipped()
			for path, n := range out.Wrote {
				l.observeLocked(path, n)
			}
		}
		l.markLocked(r)
	}).Wait(ctx)
	if err != nil {
		return store.Result{}, unanswered(err, request)
	}
	switch _, code := r.Failure(); code {
	case wire.OK:
		return applied(out, slipped)
	case wire.SessionExpired, wire.SessionMoved:
		l.conn.Fail(code)
		return store.Result{}, errReplan
	}
	return store.Result{}, c.refused(ctx, l, p, r)
}

// sendOnLease commits p on its lease's session, to which its new nodes must belong.
func (c *commit) sendOnLease(ctx context.Context, l *link, p *plan.Plan) (store.Result, error) {
	r, err := c.s.commitOnLease(ctx, l, p)
	if err != nil {
		return store.Result{}, err
	}
	if _, code := r.Failure(); code != wire.OK {
		return store.Result{}, c.refused(ctx, l, p, r)
	}
	if p.Needed() || len(p.MustHaveData) > 0 {
		if err := l.reach(ctx, r.Zxid); err != nil {
			return store.Result{}, unchecked(err)
		}
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return applied(p.Outcome(r), p.SlippedBefore(r))
}

func applied(out plan.Outcome, slipped string) (store.Result, error) {
	if path := cmp.Or(slipped, out.Misowned); path != "" {
		return store.Result{}, fmt.Errorf("%w: %w: %q was created just before revision %d", store.ErrUnknownOutcome, ErrForeignWrite, path, out.Revision)
	}
	return out.Result, nil
}

// checkHadData returns an error if another program had set the data of one of keys to
// null before the commit at rev, whose events the link has had.
func (l *link) checkHadData(ctx context.Context, keys []string, rev store.Revision) error {
	if len(keys) == 0 {
		return nil
	}
	l.s.mu.Lock()
	changed := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, current := l.latestLocked(key)
		return current
	})
	l.s.mu.Unlock()
	if _, err := l.read(ctx, changed); err != nil {
		return unchecked(err)
	}
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	for _, key := range keys {
		if n, _ := l.latestLocked(key); n != nil && !n.IsKey() && n.Mzxid < int64(rev) {
			return fmt.Errorf("%w: %w: the data of %q was set to null just before revision %d", store.ErrUnknownOutcome, ErrForeignWrite, key, rev)
		}
	}
	return nil
}

// unchecked returns the error for a commit that was applied while the store could not
// see what other programs did.
func unchecked(cause error) error {
	return fmt.Errorf("%w: it was applied, but the store could not check that no other program slipped past a guard: %w", store.ErrUnknownOutcome, cause)
}

// unanswered returns the error for a multi that got no reply.
func unanswered(err error, multi wire.Request) error {
	switch {
	case errors.Is(err, wire.ErrNotSent):
		return errReplan
	case errors.Is(err, wire.ErrLost) && multi.Size() > minMaxRequest:
		err = fmt.Errorf("%w; the request had about %d bytes, and a server hangs up on one over its jute.maxbuffer, which Config.MaxRequestBytes must not exceed", err, multi.Size())
	}
	return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
}

// refused takes a multi that ZooKeeper did not apply.
func (c *commit) refused(ctx context.Context, l *link, p *plan.Plan, r wire.Reply) error {
	i, code := r.Failure()
	switch {
	case code == wire.Throttled:
		return fmt.Errorf("%w: %w", store.ErrUnavailable, code)
	case code == wire.EphemeralOnLocalSession, code == wire.AuthRequired:
		return code
	case i < 0:
		return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, code)
	}
	at := p.Multi.Paths()[i]
	switch code {
	case wire.NoNode, wire.NodeExists, wire.BadVersion, wire.NotEmpty, wire.NoChildrenForEphemerals:
	default:
		return fmt.Errorf("ZooKeeper refused the operation on %q: %w", at, code)
	}
	// The tree has changed since the cut. If that keeps happening, the change may be
	// one that an ACL hid, which no later cut would show. Reading the node finds that.
	const suspiciousEvery = 4
	c.overtaken++
	if c.overtaken%suspiciousEvery == 0 {
		if code == wire.NotEmpty {
			_ = l.rescan(ctx, at) // what it finds fails the link
		} else {
			_, _ = l.read(ctx, []string{at})
		}
	}
	if p.Lease != 0 {
		return c.catchUp(ctx, l)
	}
	if err := l.reach(ctx, r.Zxid); err != nil {
		return c.catchUp(ctx, l)
	}
	c.fresh = true // a multi that fails is a barrier too
	return errReplan
}

// scaffold creates whichever of the root and the stamps are missing.
func (l *link) scaffold(ctx context.Context) error {
	s := l.s
	select {
	case s.scaffolding <- struct{}{}:
		defer func() { <-s.scaffolding }()
	case <-ctx.Done():
		return ctx.Err()
	}
	parents, stamps := s.layout.Scaffold()
	var denied error // the last refusal
	create := func(paths ...string) {
		var m wire.Multi
		s.mu.Lock()
		for _, path := range paths {
			if s.history.Tree().Get(path) == nil {
				m.Create(path, nil, s.layout.ACL, false)
			}
		}
		s.mu.Unlock()
		if len(m.Paths()) == 0 {
			return
		}
		r, _ := l.conn.Do(ctx, m.Request(), l.mark) // if it gets no reply, sync fails or the next plan asks again
		// A missing parent was denied already, or has just been deleted and is for the next plan.
		if i, code := r.Failure(); i >= 0 && code != wire.NodeExists && code != wire.NoNode {
			denied = s.cannotCreate(m.Paths()[i], code)
		}
	}
	for _, path := range parents {
		create(path)
	}
	for part := range slices.Chunk(stamps, min(64, minMaxRequest/stampBytes(s.layout))) {
		create(part...)
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	// ZooKeeper checks permission first, so it may have denied a node that exists.
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(append(stamps, s.layout.Root), func(path string) bool { return s.history.Tree().Get(path) == nil }) {
		return denied
	}
	return nil
}

// cannotCreate explains why a node of the scaffold was refused.
func (s *Store) cannotCreate(path string, code wire.Code) error {
	err := fmt.Errorf("cannot create %q, which the store needs before it can write: %w", path, code)
	if plan.Within(s.layout.Root, path) || plan.Within(s.layout.Stamps, s.layout.Root) {
		return err
	}
	return fmt.Errorf("%w; %s", err, s.cfg.stampsAdvice())
}
