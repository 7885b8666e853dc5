package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/transfer"
	"github.com/metacache/metacache/store"
)

// maxRevision is beyond any store's, and leaves room to add to it.
const maxRevision = 1 << 62

// A copying is one run of copy.
type copying struct {
	*app
	transfer.Options
	dryRun, allowLower, includeOlder bool
	minRevision                      int64

	source, target *place
	snapshot       snapshot.Snapshot
	plan           *transfer.Plan
	refusals       refusals
	raise          transfer.Raise
	drift          transfer.Mismatch
}

func (a *app) copyCommand() *cobra.Command {
	c := &copying{app: a}
	cmd := command(&cobra.Command{
		Use: "copy SOURCE STORE [PREFIX]", Short: "Make a store hold a source's durable keys",
		Long: `Make a store hold the durable keys of one snapshot of the source. Keys on sessions are left out.

It plans first, and writes nothing if a key differs or does not fit the target. Each write
applies only if its key is still as planned, so it never undoes another writer's change. Then it
reads everything back. After a crash or an error, run it again: it goes on where it was.

Fencing tokens are revisions. So before the first key, it raises the target's revision above the
source's, or if that would take long, refuses and says how to.`,
		Example: `  metacache copy --dry-run zookeeper://zk1:2181/app etcd://etcd1:2379
  metacache copy /var/lib/broker/cache etcd://etcd1:2379
  metacache copy --keep-differing yesterday.jsonl etcd://etcd1:2379 /app/topics/
  metacache copy --overwrite --delete etcd://etcd1:2379 postgres://db1/app /app/`,
	}, 2, c.run)
	flags := cmd.Flags()
	flags.BoolVarP(&c.dryRun, "dry-run", "n", false, "list what would be done, and write nothing")
	flags.BoolVar(&c.Overwrite, "overwrite", false, "replace values that differ")
	flags.BoolVar(&c.KeepDiffering, "keep-differing", false, "leave values that differ, and copy the rest")
	flags.BoolVar(&c.Delete, "delete", false, "delete durable keys that the source covers and lacks")
	flags.BoolVar(&c.includeOlder, "include-older", false, "also copy a checkpoint's mirrors that are of older revisions than the rest")
	flags.Int64Var(&c.minRevision, "min-revision", 0, "the highest `revision` that the source's store gave out, if that ran on after the snapshot")
	flags.BoolVar(&c.allowLower, "allow-lower-revisions", false, "do not raise the target's revision: only if nothing uses a revision as a token")
	cmd.MarkFlagsMutuallyExclusive("overwrite", "keep-differing")
	cmd.MarkFlagsMutuallyExclusive("min-revision", "allow-lower-revisions")
	return cmd
}

func (c *copying) run(ctx context.Context, places []string, prefix string) error {
	if err := c.openBoth(ctx, places, prefix); err != nil {
		return err
	}
	if err := c.makePlan(ctx); err != nil {
		return err
	}
	if !c.dryRun {
		if err := c.carryOut(ctx); err != nil {
			return err
		}
	} else if c.source.kind == c.target.kind {
		c.Notef("not checked: whether the target is the source under another address or namespace, since that takes a write")
	}
	c.summarize()
	return nil
}

func (c *copying) openBoth(ctx context.Context, places []string, prefix string) (err error) {
	if c.minRevision < 0 || c.minRevision > maxRevision {
		return errors.New("--min-revision is out of range")
	}
	c.target, err = c.openStore(ctx, places[1], !c.dryRun)
	if err != nil {
		return err
	}
	c.source, err = c.open(ctx, places[0], snapshot.Prefix(prefix))
	switch {
	case err != nil:
		return err
	case c.source.store != nil && c.source.store.Location == c.target.store.Location:
		return transfer.ErrSameStore
	case c.source.guessed && c.Delete:
		return errors.New("--delete needs to know what the source covers: give as PREFIX the one that etcdctl was given")
	}
	cover, err := c.coverToCopy()
	if err != nil {
		return err
	}
	c.snapshot, err = c.source.read(ctx, cover)
	return err
}

// coverToCopy leaves out the older parts of a checkpoint. With the rest, they would make a
// state that never was, such as a writer's old sequence number beside its newer data.
func (c *copying) coverToCopy() (snapshot.Cover, error) {
	f := c.source.file
	if f == nil || f.Oldest == 0 || c.includeOlder {
		return c.source.cover, nil
	}
	newest := c.source.cover.Intersect(f.Newest)
	if len(newest) == 0 && len(c.source.cover) > 0 {
		return nil, errors.New("nothing was written. These keys are in mirrors of older revisions, which may not agree with the rest of the checkpoint. Add --include-older to copy them")
	}
	if !slices.Equal(newest, c.source.cover) {
		c.Notef("left out: the mirrors of older revisions, which may not agree with the rest. Only this is copied: %v. Add --include-older for all", newest)
	}
	return newest, nil
}

// makePlan fails if anything stands in the way, and then says all that does.
func (c *copying) makePlan(ctx context.Context) (err error) {
	c.Report = c.report
	c.plan, err = transfer.NewPlan(ctx, c.snapshot, c.target.store, c.Options, c.Console)
	if err != nil {
		return err
	}
	c.closers = append(c.closers, c.plan.Close)
	c.Phase("", 0)
	if err := c.Out.Flush(); err != nil {
		return err
	}
	c.describePlan()
	if n := c.plan.Counts; c.snapshot.Origin == snapshot.FromEtcdctl && n[transfer.Delete] > 0 &&
		n[transfer.Same]+n[transfer.Create]+n[transfer.Overwrite]+n[transfer.Differs]+n[transfer.Refuse] == 0 {
		return errors.New("nothing was written. The source has no durable key under PREFIX, so etcdctl may not have read that prefix at all")
	}
	if err := errors.Join(c.refusals.err(), c.planRaise(ctx)); err != nil {
		return fmt.Errorf("nothing was written.\n%w", err)
	}
	return nil
}

func (c *copying) carryOut(ctx context.Context) error {
	raising := !c.allowLower && c.raise.Needed()
	if c.source.kind == c.target.kind && (raising || c.plan.Writes() > 0) {
		namespaces := transfer.Namespaces{Source: c.source.store.Namespace, Target: c.target.store.Namespace}
		if err := c.plan.CheckApart(ctx, c.source.store, namespaces); err != nil {
			return err
		}
	}
	if raising {
		if err := c.plan.Raise(ctx, c.raise); err != nil {
			return c.target.fail(err)
		}
	}
	err := c.target.fail(c.plan.Write(ctx))
	if err == nil {
		err = c.plan.Verify(ctx)
	}
	if err != nil {
		c.Notef("the copy is not complete. It is safe to run the same command again")
		return err
	}
	if c.source.store == nil {
		return nil
	}
	if err := c.checkSourceAgain(ctx); err != nil {
		return fmt.Errorf("the keys were copied and verified, but: %w", err)
	}
	return nil
}

// checkSourceAgain notices what a live source has done during the copy: changed keys, and
// revisions that it may have given out as tokens.
func (c *copying) checkSourceAgain(ctx context.Context) error {
	now, err := c.source.read(ctx, c.source.cover)
	if err != nil || now.Revision == c.snapshot.Revision {
		return err
	}
	c.drift, err = c.plan.Drift(now.Entries)
	if err != nil || c.allowLower {
		return err
	}
	raise, err := c.plan.PlanRaise(ctx, now.Revision)
	switch {
	case err != nil || !raise.Needed():
		return c.target.fail(err)
	case !raise.Feasible():
		return c.errTooFar(raise)
	}
	return c.target.fail(c.plan.Raise(ctx, raise))
}

// checkpointMargin stands for the revisions that a store gave out after a checkpoint was written.
const checkpointMargin = 10_000

// floor returns the revision that the target must pass, and says where it is only an estimate.
func (c *copying) floor() store.Revision {
	rev := min(c.snapshot.Revision, maxRevision)
	switch {
	case c.minRevision > 0:
		return max(rev, store.Revision(c.minRevision))
	case c.snapshot.Origin == snapshot.FromCheckpoint:
		c.Notef("fencing tokens newer than the checkpoint may have been given out, so a margin of %d is added to its revision. "+
			"If its store went past %d, give the highest revision that it can have reached as --min-revision", checkpointMargin, rev+checkpointMargin)
		return rev + checkpointMargin
	case c.source.file != nil:
		c.Notef("if the source's store gave out fencing tokens after revision %d, give the highest revision that it can have reached as --min-revision", rev)
	}
	return rev
}

func (c *copying) planRaise(ctx context.Context) (err error) {
	if c.allowLower {
		c.Notef("the target's revision is left as it is, so its fencing tokens may be lower than the source's")
		return nil
	}
	c.raise, err = c.plan.PlanRaise(ctx, c.floor())
	switch r := c.raise; {
	case err != nil || !r.Needed():
		return c.target.fail(err)
	case !r.Feasible():
		return c.errTooFar(r)
	case r.Leaps:
		c.Notef("plan: first raise the target's revision above %d, in one step, so that fencing tokens keep rising", r.Above)
	default:
		c.Notef("plan: first raise the target's revision from %d to above %d, by rewriting scratch keys on a session, so that fencing tokens keep rising", r.From, r.Above)
	}
	return nil
}

func (c *copying) errTooFar(r transfer.Raise) error {
	return fmt.Errorf("the target's revision must be above %d, or fencing tokens would fall. That is too far for copy to raise it. To do so:\n%s\n"+
		"Then run this command again. Or, if nothing uses a revision as a token, add --allow-lower-revisions",
		r.Above, c.target.store.RaiseSteps(r.From, r.Above))
}
