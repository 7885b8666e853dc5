package main

import (
	"context"
	"fmt"
	"strings"
)

// show prints what each cache serves after ch.
func (c *comparison) show(ctx context.Context, ch change) error {
	shown := map[*reader]string{}
	for _, r := range c.readers {
		got, err := r.observe(ctx, ch)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		shown[r] = got
	}
	label := fmt.Sprintf("put %s = %s", ch.topic, ch.value)
	if ch.value == absent {
		label = "del " + ch.topic
	}
	c.row(label, func(r *reader) string { return shown[r] })
	return nil
}

// report prints the counts, and fails if one of our caches was stale.
func (c *comparison) report() error {
	fmt.Fprintln(c.out)
	c.row("gets", func(r *reader) string { return fmt.Sprint(r.gets.Load()) })
	c.row("store reads: loads", func(r *reader) string { return fmt.Sprint(r.loads.Load()) })
	c.row("  freshness checks", func(r *reader) string { return fmt.Sprint(r.confirmations.Load()) })
	c.row("stale reads", func(r *reader) string { return fmt.Sprint(r.stale.Load()) })
	for _, r := range c.readers {
		if n := r.stale.Load(); n > 0 && !r.naive {
			return fmt.Errorf("%s served %d stale reads", r.name, n)
		}
	}
	fmt.Fprintln(c.out, "\nThe naive cache also reloads on each change, and on each read of an absent key.")
	fmt.Fprintln(c.out, "OK: metacache served no stale read.")
	return nil
}

func (c *comparison) row(label string, cell func(*reader) string) {
	line := fmt.Sprintf("  %-20s", label)
	for _, r := range c.readers {
		line += fmt.Sprintf("  %-11s", cell(r))
	}
	fmt.Fprintln(c.out, strings.TrimRight(line, " "))
}
