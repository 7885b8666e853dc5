package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// A terminal reads the output of a function that runs in the background.
type terminal struct {
	t     *testing.T
	lines *bufio.Scanner
	ctrlC func() // interrupts the function and waits for it
}

func inTerminal(t *testing.T, fn func(context.Context, io.Writer)) *terminal {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		fn(ctx, w)
	}()
	ctrlC := func() {
		cancel()
		_, _ = io.Copy(io.Discard, r)
	}
	t.Cleanup(ctrlC)
	return &terminal{t, bufio.NewScanner(r), ctrlC}
}

// expect reads up to a line that matches pattern, and returns the submatches.
func (term *terminal) expect(pattern string) []string {
	term.t.Helper()
	re := regexp.MustCompile(pattern)
	for term.lines.Scan() {
		term.t.Log(term.lines.Text())
		if m := re.FindStringSubmatch(term.lines.Text()); m != nil {
			return m
		}
	}
	term.t.Fatalf("output ended with no line that matches %s", pattern)
	return nil
}

func TestFollowPrintsChanges(t *testing.T) {
	testmain.NeedServer(t)
	var status int
	var stderr bytes.Buffer
	term := inTerminal(t, func(ctx context.Context, out io.Writer) {
		status = run(ctx, []string{"-follow", "-timeout=1m"}, out, &stderr)
	})
	hint := term.expect(`etcdctl --endpoints=(\S+) put (\S+) '(.*)'$`)
	term.expect(`etcdctl .* del `)
	client, key := dial(t, hint[1]), hint[2]

	for _, step := range []struct{ value, want string }{
		{hint[3], `\{Partitions:3\}$`},
		{"{oops", `.*invalid JSON at line 1, column 2`},
		{"\ufeff{\"PARTITIONS\": 4}\r\n", `\{Partitions:4\}$`},
	} {
		_, err := client.Put(t.Context(), key, step.value)
		require.NoError(t, err)
		term.expect(`put "orders"  served: ` + step.want)
	}
	_, err := client.Delete(t.Context(), key)
	require.NoError(t, err)
	term.expect(`del "orders"  served: not found$`)

	term.ctrlC()
	require.Zero(t, status)
	require.Empty(t, stderr.String())
}

func TestFollowSurvivesOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		link := storetest.Wrap(st)
		put := func(name, value string) {
			_, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "/p/topics/" + name, Value: []byte(value)}}})
			require.NoError(t, err)
		}
		term := inTerminal(t, func(ctx context.Context, out io.Writer) { _ = follow(ctx, link, testConfig, out) })
		term.expect(`etcdctl .* del `)

		load := link.Hold(storetest.BeforeRead, func(call storetest.Call) bool { return isLoad(call, "/p/") })
		put("a", `{"partitions":1}`)
		<-load.Reached()
		link.Cut()
		load.Release()
		term.expect(`^waiting for etcd`)
		time.Sleep(time.Minute) // of the bubble's clock: past the staleness bound
		link.Heal()
		term.expect(`put "a"  served: \{Partitions:1\}$`)

		const lost = `{"partitions":2}`
		link.Intercept(func(_ context.Context, call storetest.Call) error {
			if events := call.Batch.Events; len(events) > 0 && string(events[0].Value) == lost {
				return store.ErrCompacted
			}
			return nil
		})
		put("a", lost)
		term.expect(`some changes may not be listed`)
		put("a", `{"partitions":3}`)
		term.expect(`put "a"  served: \{Partitions:3\}$`)
	})
}

func TestShellQuote(t *testing.T) {
	require.Equal(t, "/a-b/c.d", shellQuote("/a-b/c.d"))
	require.Equal(t, `'/it'\''s $here/'`, shellQuote("/it's $here/"))
}

func TestFollowServesItsStatus(t *testing.T) {
	cfg := testConfig
	cfg.listen = "127.0.0.1:0"
	term := inTerminal(t, func(ctx context.Context, out io.Writer) { _ = follow(ctx, memory.New(), cfg, out) })
	urls := term.expect(`^Status: (\S+)  Readiness: (\S+)$`)
	for url, want := range map[string]string{urls[1]: "<code>topics/</code>", urls[2]: "ok\n"} {
		resp, err := http.Get(url)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		require.Contains(t, string(body), want)
	}
}
