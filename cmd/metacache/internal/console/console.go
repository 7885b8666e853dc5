// Package console is the command's output: results on stdout, and notes and progress on stderr.
package console

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

// redraw is how often progress is shown. Work that takes less shows none.
const redraw = 500 * time.Millisecond

// A Console is safe for concurrent use, but for Out.
type Console struct {
	// Out is stdout. It keeps its first error, which Close returns.
	Out *bufio.Writer
	// Terminal says that stdout is one.
	Terminal bool

	stdout, stderr io.Writer
	done           atomic.Int64 // in the current phase
	stop           chan struct{}
	drawing        sync.WaitGroup

	mu struct {
		sync.Mutex
		phase   string
		total   int64
		drawn   int  // the width of the progress line that is showing
		midLine bool // stdout has left the terminal's cursor within a line
	}
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// New returns a Console, which must be closed.
func New(stdout, stderr io.Writer) *Console {
	return newConsole(stdout, stderr, IsTerminal(stdout), IsTerminal(stderr))
}

func newConsole(stdout, stderr io.Writer, terminal, progress bool) *Console {
	c := &Console{Terminal: terminal, stdout: stdout, stderr: stderr, stop: make(chan struct{})}
	if terminal {
		stdout = screen{c}
	}
	c.Out = bufio.NewWriterSize(stdout, 64<<10)
	if progress {
		c.drawing.Go(c.keepDrawing)
	}
	return c
}

// A screen is a stdout that shares its terminal with the progress line.
type screen struct{ c *Console }

func (s screen) Write(p []byte) (int, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.c.eraseLocked()
	s.c.mu.midLine = len(p) > 0 && p[len(p)-1] != '\n'
	return s.c.stdout.Write(p)
}

// Notef writes a line to stderr, with anything that a terminal would act on escaped.
func (c *Console) Notef(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLocked()
	fmt.Fprintln(c.stderr, "metacache:", Escape(fmt.Sprintf(format, args...)))
}

// Phase starts counting keys anew, towards total if that is not zero. With no name, it hides progress.
func (c *Console) Phase(name string, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLocked()
	c.mu.phase, c.mu.total = name, total
	c.done.Store(0)
}

// Advance counts n more keys.
func (c *Console) Advance(n int) { c.done.Add(int64(n)) }

func (c *Console) keepDrawing() {
	ticker := time.NewTicker(redraw)
	defer ticker.Stop()
	for {
		select {
		case <-c.stop:
			return
		case <-ticker.C:
			c.draw()
		}
	}
}

func (c *Console) draw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mu.phase == "" || c.mu.midLine {
		return
	}
	line, done := c.mu.phase, c.done.Load()
	switch {
	case c.mu.total > 0:
		line += fmt.Sprintf(": %d of %d (%d%%)", done, c.mu.total, 100*done/c.mu.total)
	case done > 0:
		line += fmt.Sprintf(": %d keys", done)
	}
	c.mu.drawn = max(c.mu.drawn, len(line))
	fmt.Fprintf(c.stderr, "\r%-*s", c.mu.drawn, line)
}

func (c *Console) eraseLocked() {
	if c.mu.drawn > 0 {
		fmt.Fprint(c.stderr, "\r"+strings.Repeat(" ", c.mu.drawn)+"\r")
		c.mu.drawn = 0
	}
}

// Close ends the progress line and flushes stdout. Notef may still be called.
func (c *Console) Close() error {
	close(c.stop)
	c.drawing.Wait()
	c.Phase("", 0)
	return c.Out.Flush()
}
