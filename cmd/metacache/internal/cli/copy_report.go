package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/transfer"
)

// listed has the actions that a dry run lists, and their names there.
var listed = map[transfer.Action]string{
	transfer.Create: "create", transfer.Overwrite: "overwrite", transfer.Delete: "delete",
	transfer.Differs: "keep", transfer.Refuse: "refuse",
}

// maxExamples is how many of the keys that stand in the way an error names.
const maxExamples = 10

// refusals sums up the keys that stand in the way of a copy.
type refusals struct {
	differing, held, unfit int64
	examples               []string
}

func (r *refusals) add(key string, reason error) {
	kind := &r.unfit
	switch {
	case errors.Is(reason, transfer.ErrDiffers):
		kind = &r.differing
	case errors.Is(reason, transfer.ErrHeld):
		kind = &r.held
	}
	*kind++
	if *kind <= maxExamples {
		r.examples = append(r.examples, fmt.Sprintf("  %.200q: %.400s", key, reason))
	}
}

func (r *refusals) err() error {
	if len(r.examples) == 0 {
		return nil
	}
	lines := append([]string{"These keys stand in the way (--dry-run lists all):"}, r.examples...)
	if r.differing > 0 {
		lines = append(lines, "Different in the target: "+count(r.differing)+". See how with diff, then choose --overwrite or --keep-differing.")
	}
	if r.held > 0 {
		lines = append(lines, "On sessions in the target: "+count(r.held)+". Stop the programs that hold them, or add --keep-differing.")
	}
	if r.unfit > 0 {
		lines = append(lines, "Not possible in the target: "+count(r.unfit)+". Give a PREFIX that leaves them out, or remove them from an export.")
	}
	return errors.New(strings.Join(lines, "\n"))
}

// report is told of each key of the plan.
func (c *copying) report(key string, action transfer.Action, reason error) {
	if reason != nil {
		c.refusals.add(key, reason)
	}
	name, isListed := listed[action]
	if !c.dryRun || !isListed {
		return
	}
	o, text := jsonfile.Object{}.String("action", name).String("key", key), fmt.Sprintf("%-9s %s", name, console.Word(key))
	if reason != nil {
		o, text = o.String("reason", reason.Error()), text+"  ("+console.Escape(reason.Error())+")"
	}
	c.print(o, text)
}

// print writes one line of results, in the form that was chosen. Out keeps any error.
func (c *copying) print(o jsonfile.Object, text string) {
	if c.json() {
		_, _ = c.Out.Write(o.Line())
	} else {
		fmt.Fprintln(c.Out, text)
	}
}

func (c *copying) describePlan() {
	n := c.plan.Counts
	if c.target.store.Unmade != nil {
		c.Notef("%s: %v; the copy makes it", c.target.name, c.target.store.Unmade)
	}
	c.Notef("plan: from revision %d, create %s, overwrite %d, delete %d; %d already the same",
		c.snapshot.Revision, count(n[transfer.Create]), n[transfer.Overwrite], n[transfer.Delete], n[transfer.Same])
	for _, note := range []struct {
		action transfer.Action
		text   string
	}{
		{transfer.SourceSession, "left out: %s on sessions in the source, which their owners write again"},
		{transfer.NoValue, "left out: %s that the target lacks, and of which the checkpoint has only the names"},
		{transfer.Unchecked, "left alone: %s of which the checkpoint has only the names"},
		{transfer.Differs, "left alone: %s with other values in the target"},
		{transfer.Extra, "left alone: %s that only the target has (see --delete)"},
		{transfer.TargetSession, "left alone: %s on sessions in the target"},
	} {
		if n[note.action] > 0 {
			c.Notef(note.text, count(n[note.action]))
		}
	}
}

func (c *copying) summarize() {
	n := c.plan.Counts
	if c.drift.Keys > 0 {
		c.Notef("warning: the source changed during the copy, in %s, first %q. The target has it as of revision %d. "+
			"Stop the source's writers, and copy again with --overwrite --delete", count(c.drift.Keys), c.drift.First, c.snapshot.Revision)
	}
	o := jsonfile.Object{}.Bool("dry_run", c.dryRun).Int("source_revision", int64(c.snapshot.Revision)).
		Int("created", n[transfer.Create]).Int("overwritten", n[transfer.Overwrite]).Int("deleted", n[transfer.Delete]).
		Int("same", n[transfer.Same]).Int("kept", n[transfer.Differs]+n[transfer.Extra]).
		Int("on_sessions", n[transfer.SourceSession]).Int("without_values", n[transfer.NoValue]).Int("source_changed", c.drift.Keys)
	text := fmt.Sprintf("Copied and verified: %d created, %d overwritten, %d deleted, %d already the same.",
		n[transfer.Create], n[transfer.Overwrite], n[transfer.Delete], n[transfer.Same])
	if c.dryRun {
		text = "Dry run: nothing was written."
	}
	c.Phase("", 0)
	c.print(o, text)
}
