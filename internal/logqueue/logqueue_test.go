package logqueue

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// A stalledWriter writes nothing until it is released.
type stalledWriter struct {
	strings.Builder
	released chan struct{}
}

func (w *stalledWriter) Write(p []byte) (int, error) {
	<-w.released
	return w.Builder.Write(p)
}

func TestDroppedRecordsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &stalledWriter{released: make(chan struct{})}
		q := New(slog.New(slog.NewTextHandler(w, nil)))
		q.Info("first")
		synctest.Wait()
		for range capacity + 3 {
			q.Info("later")
		}
		close(w.released)
		q.Close()
		require.Equal(t, capacity, strings.Count(w.String(), "msg=later"))
		require.Contains(t, w.String(), `msg="log records were dropped" count=3`)
	})
}
