package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/state"
)

// The reader is stopped between its two loads while the whole of a change is
// published and tidied up.
func TestAReaderOvertakenInsidePublishedStillFindsTheKey(t *testing.T) {
	w := newWorld(scenario{mirror: true})
	defer w.close()
	for w.opener.mirror == nil {
		w.take(w.opener.actions()[0])
	}
	w.commit("p-")
	installed, resume, applied := make(chan struct{}), make(chan struct{}), make(chan struct{})
	w.interleave = func() {
		w.interleave = func() { // the reader's, in the middle of Published
			w.interleave = nil
			close(resume)
			<-applied
		}
		close(installed)
		<-resume
	}
	go func() {
		defer close(applied)
		_ = w.state.Apply(0, w.store.batch(first+1))
	}()
	<-installed
	got := w.opener.mirror.Peek("a")
	require.NotNil(t, got)
}

// The watch cannot tell: the backup is exactly where it had got to.
func TestALoadFromALostHistoryIsDropped(t *testing.T) {
	w := newWorld(scenario{})
	defer w.close()
	w.interleave = nil
	hold := w.lazy.Acquire("b")
	p, _ := hold.Poll(1)
	p.Awaited.Decode(state.Point{Revision: first + 1}, w.store.commit("-p", 0).get(first+1, "b"))
	_ = w.state.Apply(0, w.store.commit("p-", 1).batch(first+1))
	w.state.CompleteLoads(p.Awaited)
	p, _ = hold.Poll(0)
	require.Nil(t, p.Entries)
}

// The reader begins in a stale cache, which catches up and turns fresh between
// the reader's two loads.
func TestP5_AReaderOvertakenByARecoveryGetsNoOldEntry(t *testing.T) {
	w := newWorld(scenario{programs: []string{"get a"}, mirror: true})
	defer w.close()
	for actions := w.actions(); len(actions) > 0; actions = w.actions() {
		w.take(actions[0])
	}
	for name, hit := range map[string]func() bool{
		"map":    func() bool { return w.lazy.Hit(w.state, "a") != nil },
		"mirror": func() bool { return w.opener.mirror.Hit(w.state, "a") != nil },
	} {
		w.interleave = nil
		require.True(t, hit(), name)
		w.state.SetStale(true)
		w.interleave = func() {
			w.interleave = nil
			_ = w.state.Apply(0, w.store.batch(w.commit("p-")))
			w.state.SetStale(false)
		}
		require.False(t, hit(), name)
	}
}
