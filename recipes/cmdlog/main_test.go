package cmdlog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
)

func TestMain(m *testing.M) { testmain.Run(m) }

// streams gives the id of the command that created each stream.
type streams map[string]ID

type testLog = Log[streams, string, string]

var (
	errRejected = errors.New("rejected")
	errDeposed  = errors.New("deposed")
)

// machine runs commands such as "create foo". Its effects are "+topic" and "-topic".
func machine() Machine[streams, string, string] {
	return Machine[streams, string, string]{
		Apply: apply, State: cache.JSON[streams](), Command: cache.String(), Effect: cache.String(),
		Namespace: "app/", Resource: func(effect string) string { return effect[1:] },
	}
}

func apply(s streams, id ID, cmd string) (streams, []string, error) {
	if s == nil {
		s = streams{}
	}
	words := strings.Fields(cmd)
	verb, name := words[0], words[1]
	_, exists := s[name]
	switch {
	case verb == "create" && !exists:
		s[name] = id
		return s, []string{"+app/" + name}, nil
	case verb == "register" && !exists: // a stream on a topic that is there already
		s[name] = id
		return s, nil, nil
	case verb == "query" && !exists:
		s[name] = id
		return s, []string{"+app/" + name + "-" + id.String()}, nil
	case verb == "drop" && exists:
		delete(s, name)
		return s, nil, nil
	case verb == "purge" && exists:
		delete(s, name)
		return s, []string{"-app/" + name}, nil
	case verb == "do":
		return s, words[1:], nil
	}
	s["ruined"] = id
	return s, nil, fmt.Errorf("%w: %s", errRejected, cmd)
}

func each(t *testing.T, fn func(*testing.T, *testbed.Bed)) {
	t.Parallel()
	testbed.Each(t, fn)
}

// bounded turns a hang into a failure.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func open(t *testing.T, st store.Store, opts ...Option) *testLog {
	return openWith(t, st, machine(), opts...)
}

func openWith(t *testing.T, st store.Store, m Machine[streams, string, string], opts ...Option) *testLog {
	t.Helper()
	c, err := cache.Open(bounded(t), st, "test/")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	l, err := Open(bounded(t), c, "cmds/", m, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// small is a store whose limits are quick to reach. The cache enforces them.
type small struct{ store.Store }

func (small) Limits() store.Limits { return store.Limits{MaxOps: 16, MaxBytes: 64 << 10} }

// root is where open puts the log in the store.
const root = "test/cmds/"

func add(t *testing.T, l *testLog, cmds ...string) (last ID) {
	t.Helper()
	for _, cmd := range cmds {
		var err error
		last, err = l.Append(bounded(t), cmd)
		require.NoError(t, err)
	}
	return last
}

func stateOf(t *testing.T, l *testLog) streams {
	t.Helper()
	require.NoError(t, l.c.Sync(bounded(t)))
	s, err := l.State()
	require.NoError(t, err)
	return s
}

func pending(t *testing.T, l *testLog) int {
	t.Helper()
	n, err := l.Pending()
	require.NoError(t, err)
	return n
}

// await tests done after each change to the log's keys.
func await(t *testing.T, l *testLog, done func() bool) {
	t.Helper()
	for _, err := range l.keys.Watch(bounded(t)) {
		require.NoError(t, err)
		if done() {
			return
		}
	}
}

func awaitSnapshot(t *testing.T, l *testLog, id ID) (snap snapshotRecord) {
	t.Helper()
	await(t, l, func() bool {
		var err error
		snap, err = get(l.keys.At(l.c.Snapshot()), snapshotCodec, snapshotKey)
		require.NoError(t, err)
		return snap.ID == id
	})
	return snap
}

// lead deposes any earlier leader, and returns the new term's guard.
func lead(t *testing.T, l *testLog) cache.Guard {
	t.Helper()
	terms, err := cache.NewMap(l.c, "election/", cache.String())
	require.NoError(t, err)
	term, err := terms.Put(bounded(t), "leader", "")
	require.NoError(t, err)
	return cache.IfUnchanged(term).WithCause(errDeposed)
}

type performer = func(ctx context.Context, key, effect string) error

func execute(ctx context.Context, l *testLog, guard cache.Guard, perform performer) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- l.Execute(ctx, guard, perform) }()
	return func() error { return <-result }
}

// settle leads until no effect is pending.
func settle(t *testing.T, l *testLog, perform performer) {
	t.Helper()
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	wait := execute(ctx, l, lead(t, l), perform)
	await(t, l, func() bool { return pending(t, l) == 0 })
	cancel()
	require.ErrorIs(t, wait(), context.Canceled)
}

// A world is the system that effects act on.
type world struct {
	mu            sync.Mutex
	topics        map[string]bool
	keys, effects []string
}

func newWorld() *world { return &world{topics: map[string]bool{}} }

func (w *world) perform(_ context.Context, key, effect string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keys, w.effects = append(w.keys, key), append(w.effects, effect)
	if effect[0] == '+' {
		w.topics[effect[1:]] = true
	} else {
		delete(w.topics, effect[1:])
	}
	return nil
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
