// Command metacache lists, watches, exports, compares and copies the keys of a store, a
// checkpoint or an export. Run "metacache help", or read docs/command.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/metacache/metacache/cmd/metacache/internal/cli"
)

const (
	// memoryTarget has the collector work harder before the heap passes it. The command holds
	// a few pages of each source at a time, which is far less.
	memoryTarget = 72 << 20
	// grace is how long an interrupted command may take to tidy up. It may be stuck in a read
	// or a write of a pipe, which nothing cancels.
	grace = 2 * time.Second
)

func main() {
	env := cli.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}
	if os.Getenv("GOMEMLIMIT") == "" {
		unlimited := debug.SetMemoryLimit(memoryTarget)
		env.NeedMemory = func() { debug.SetMemoryLimit(unlimited) }
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop() // so that a second signal kills
		time.Sleep(grace)
		os.Exit(cli.ExitInterrupted)
	})
	os.Exit(cli.Run(ctx, os.Args[1:], env))
}
