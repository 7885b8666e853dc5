package sim_test

import (
	"slices"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/persist"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A checkpoint is the mirror of the process before.
type checkpoint struct {
	follow.Saved
	keys    []store.KeyValue
	history history // that it is from
	verdict persist.Verdict
}

// restart saves the mirror, and starts another process from that.
func (w *world) restart(down bool) {
	images := w.state.Images()
	w.saved = &checkpoint{Saved: follow.Saved{Cluster: images.Cluster, Revision: images.Revision}, history: w.follower.history}
	for kv := range images.Mirrors[0].Records {
		kv.Value = slices.Clone(kv.Value)
		w.saved.keys = append(w.saved.keys, kv)
	}
	for _, c := range w.clients {
		*c = client{w: w, name: c.name, ops: c.ops}
	}
	w.close()
	w.restarts--
	w.down = down
	w.boot(follow.Config{OfflineAt: w.now, Saved: w.saved.Saved})
}

// vet has the real judge compare the checkpoint with the store, before the first reload.
func (w *world) vet(read state.Reader, to state.Target) (err error) {
	saved, h := w.saved, w.state.Head()
	if saved == nil || h.Reloads > 0 && !h.Offline {
		return nil
	}
	saved.verdict, err = persist.Judge(read, saved.Saved, slices.Chunk(saved.keys, len(keys)), to)
	return err
}

// reloaded sets the checkpoint aside if the cache has taken up another history.
func (w *world) reloaded() {
	switch {
	case w.saved == nil:
	case w.saved.verdict != nil || w.state.Head().Epoch > 0:
		w.require(w.era > 0 || w.store.compacted > w.saved.Revision, "a good checkpoint is set aside: %v", w.saved.verdict)
		w.saved = nil
	default:
		w.require(!w.store.foreign || w.follower.watch.era != w.era, "W12: a stranger's data is to replace the checkpoint")
	}
}

// seed returns what a mirror can start from, or nil.
func (w *world) seed() *state.Seed {
	saved := w.saved
	if saved == nil {
		return nil
	}
	return &state.Seed{
		Revision: saved.Revision,
		Pages:    func(yield func([]store.KeyValue, error) bool) { yield(slices.Clone(saved.keys), nil) },
		Refute: func(cause error) {
			w.require(w.era > 0, "a good checkpoint is refuted: %v", cause)
			w.saved = nil
		},
	}
}
