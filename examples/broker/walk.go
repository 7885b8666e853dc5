package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
)

// A walker acts out the five failures, and a restart without etcd, against a cluster. Its first error sticks,
// and turns the steps that follow into no-ops.
type walker struct {
	*cluster
	ctx context.Context
	out io.Writer
	err error
}

func walk(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "metacache-broker-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := startCluster(ctx, dir)
	if err != nil {
		return err
	}
	defer c.close()
	return c.walk(ctx, out, "etcd is at "+c.etcd.Endpoints()[0])
}

func (c *cluster) walk(ctx context.Context, out io.Writer, where string) error {
	w := &walker{cluster: c, ctx: ctx, out: out}
	w.say("%s", where)
	for _, n := range c.nodes {
		w.say("%s is process %d, at %s", n.id, n.cmd.Process.Pid, *n.url.Load())
	}
	ask[none](w, c.nodes[0], "PUT /databases/shop", "")
	steps := []func(){w.slowLoad, w.droppedTable, w.emptyBatch, w.leftovers, w.replay}
	if c.etcd != nil { // the user's own store is not ours to stop
		steps = append(steps, w.offlineStart)
	}
	for _, step := range steps {
		if w.err == nil {
			step()
		}
	}
	w.say("\nOK: none of the five failures happened.")
	return w.err
}

func (w *walker) say(format string, args ...any) {
	if w.err == nil {
		fmt.Fprintf(w.out, format+"\n", args...)
	}
}

func (w *walker) do(step func() error) {
	if w.err == nil {
		w.err = step()
	}
}

// show prints what was observed, and fails unless it is what the library promises.
func show[T comparable](w *walker, what string, got, want T) {
	w.say("    %s: %v", what, got)
	if w.err == nil && got != want {
		w.err = fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func ask[Out any](w *walker, n *node, line, body string) (out Out) {
	w.do(func() (err error) {
		if out, err = call[Out](w.ctx, n, line, body); err != nil {
			return fmt.Errorf("%s on %s: %w", line, n.id, err)
		}
		return nil
	})
	return out
}

// refused sends a request that must get 409 Conflict.
func (w *walker) refused(what string, n *node, line, body string) {
	_, err := call[none](w.ctx, n, line, body)
	w.say("    %s: %v", what, err)
	if w.err == nil && statusCode(err) != http.StatusConflict {
		w.err = fmt.Errorf("%s: was not refused with 409", what)
	}
}
