package write

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

// A bed is a writer on a memory store. It is also the writer's follower, which holds
// nothing and is always current, unless a test holds back the events.
type bed struct {
	*Writer
	t      *testing.T
	direct *memory.Store
	store  *storetest.Faulty
	life   context.Context
	stop   context.CancelFunc

	mu      sync.Mutex
	epoch   state.Epoch
	refusal error
	events  chan struct{} // if not nil, each wait for the watch takes a token from it
	sent    []store.Txn
}

const timeout = 10 * time.Second

// onBed runs test in a bubble of testing/synctest.
func onBed(t *testing.T, test func(*testing.T, *bed), opts ...memory.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &bed{t: t, direct: memory.New(opts...)}
		b.store = storetest.Wrap(b.direct)
		b.life, b.stop = context.WithCancel(context.Background())
		b.store.Intercept(func(_ context.Context, call storetest.Call) error {
			b.change(func() {
				if call.Point == storetest.BeforeCommit {
					b.sent = append(b.sent, call.Txn)
				}
			})
			return nil
		})
		b.Writer = New(Config{Store: b.store, Follower: b, Known: b.known, Sessions: new(session.Set), Recorder: new(observe.Recorder), Timeout: timeout})
		defer b.Close()
		defer b.stop()
		test(t, b)
	})
}

func (b *bed) change(fn func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fn()
}

func (b *bed) known() (at state.Point) {
	b.change(func() { at.Epoch = b.epoch })
	return at
}

func (b *bed) CurrentEpoch(context.Context) (epoch state.Epoch, err error) {
	if b.life.Err() != nil {
		return 0, store.ErrClosed
	}
	b.change(func() { epoch, err = b.epoch, b.refusal })
	return epoch, err
}

func (b *bed) Observe(known state.Point, _ store.Revision) state.Epoch { return known.Epoch }

func (b *bed) Wait(ctx context.Context, _ state.Point, _ driver.WaitKind) error {
	if b.events == nil {
		return nil
	}
	select {
	case <-b.events:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.life.Done():
		return store.ErrClosed
	}
}

func (b *bed) Sync(ctx context.Context) error {
	_, _, err := b.ReadKey(ctx, "any")
	return err
}

func (b *bed) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[driver.Page, error] {
	return func(yield func(driver.Page, error) bool) {
		for page, err := range b.direct.Read(ctx, req) {
			if !yield(driver.Page{At: b.known(), KVs: page.KVs}, err) {
				return
			}
		}
	}
}

func (b *bed) ReadKey(ctx context.Context, key string) (state.Point, store.KeyValue, error) {
	for page, err := range b.direct.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: key}}}) {
		if err != nil || len(page.KVs) == 0 {
			return b.known(), store.KeyValue{}, err
		}
		return b.known(), page.KVs[0], nil
	}
	panic("no page")
}

func (b *bed) Life() context.Context { return b.life }

func (b *bed) BindWrite(ctx context.Context, _ state.Epoch) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(b.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// collection returns a collection of strings that reads everything from the store.
func (b *bed) collection(grouped bool) *Collection[string] {
	m, err := state.NewMap(state.New(state.Config{MaxBytes: 1}), state.Schema[string]{
		Decode: func(_ string, data []byte) (string, error) { return string(data), nil },
		Encode: func(_, v string, _ []byte) ([]byte, error) { return []byte(v), nil },
	})
	require.NoError(b.t, err)
	m.Close() // only its decoder is used
	return &Collection[string]{Writer: b.Writer, Decoder: &m.Decoder, Grouped: grouped, Source: emptySource{bed: b, decoder: &m.Decoder}}
}

// An emptySource holds nothing, as a mirror that is over its limit.
type emptySource struct {
	Source[string]
	bed     *bed
	decoder *state.Decoder[string]
}

func (emptySource) Get(context.Context, string) (*state.Entry[string], error) {
	return nil, store.ErrTooLarge
}

func (emptySource) Peek(string) *state.Entry[string] { return nil }

func (emptySource) Expect(string) func() { return func() {} }

func (s emptySource) Scan(ctx context.Context, prefix string, yield func(*state.Entry[string]) bool) (rev store.Revision, _ error) {
	for page, err := range s.bed.direct.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: prefix, Prefix: true}}}) {
		require.NoError(s.bed.t, err)
		rev = page.Revision
		for _, kv := range page.KVs {
			yield(s.decoder.Present(0, kv))
		}
	}
	return rev, nil
}

// start runs call until it blocks, and returns a function that waits for its error.
func start(call func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return sync.OnceValue(func() error { return <-done })
}

// put starts a Put of "v".
func put(ctx context.Context, col *Collection[string], key string, guards ...store.Guard) func() error {
	var opts Options
	for _, g := range guards {
		opts.Guards = append(opts.Guards, Guard{Guard: g})
	}
	return start(func() error {
		_, err := col.Key(key, opts).Put(ctx, "v")
		return err
	})
}

// commits returns the keys that each commit since the last call has put.
func (b *bed) commits() (keys []string) {
	synctest.Wait()
	b.change(func() {
		for _, txn := range b.sent {
			var puts string
			for _, p := range txn.Puts {
				puts += p.Key
			}
			keys = append(keys, puts)
		}
		b.sent = nil
	})
	return keys
}

func (b *bed) value(key string) string {
	_, kv, err := b.ReadKey(b.t.Context(), key)
	require.NoError(b.t, err)
	return string(kv.Value)
}

func (b *bed) outsider(txn store.Txn) {
	_, err := b.direct.Commit(b.t.Context(), txn)
	require.NoError(b.t, err)
}

// fillRoom starts as many writes as may be in flight, and holds back their events.
func (b *bed) fillRoom() {
	b.events = make(chan struct{})
	col := b.collection(false)
	for i := range maxInFlight {
		put(b.life, col, fmt.Sprint("filler", i))
	}
	require.Len(b.t, b.commits(), maxInFlight)
}

// occupySenders makes grouped writes queue. The first call of release frees one sender.
func (b *bed) occupySenders(col *Collection[string]) (release func()) {
	var first *storetest.Gate
	for i := range maxSenders {
		gate := b.store.Hold(storetest.BeforeCommit, nil)
		put(b.life, col, fmt.Sprint("sender", i))
		if i == 0 {
			first = gate
		}
	}
	require.Len(b.t, b.commits(), maxSenders, "a write goes at once if there is a sender for it")
	return first.Release
}

func (*bed) Doubt([]store.Guard) {}
