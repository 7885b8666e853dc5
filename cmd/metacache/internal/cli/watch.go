package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

// excerptBytes is how much of a value a line of text shows.
const excerptBytes = 100

func (a *app) watchCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "watch STORE [PREFIX]", Short: "Print changes as they happen",
		Long: `Print changes as they happen, until interrupted. It says when the store stops answering, and
carries on when that is back. If changes may have been missed, it exits with 2.
ZooKeeper may merge changes that follow each other closely.`,
		Example: `  metacache watch etcd://etcd1:2379 /app/leader
  metacache watch postgres://db1/app | jq 'select(.event == "delete")'`,
	}, 1, func(ctx context.Context, places []string, prefix string) error {
		return a.watch(ctx, places[0], prefix)
	})
}

func (a *app) watch(ctx context.Context, arg, prefix string) error {
	if !address.IsURL(arg) {
		return errors.New("only a store can be watched, such as etcd://host:2379")
	}
	p, err := a.open(ctx, arg, snapshot.Prefix(prefix))
	if err != nil {
		return err
	}
	// The command holds no keys, so it has nothing to verify. Without the offer, a reconnect
	// would end the watch of a prefix in which nothing has changed.
	w, err := p.store.Watch(ctx, store.WatchRequest{Prefix: p.cover[0].Key, Verifies: true})
	if err != nil {
		return p.fail(err)
	}
	var background sync.WaitGroup
	defer background.Wait()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() {
		a.poll(watching, p, w)
		w.Close()
	})
	for first := true; ; first = false {
		batch, err := w.Next()
		switch {
		case ctx.Err() != nil: // which is how a watch is meant to end
			return nil
		case err != nil:
			return p.fail(fmt.Errorf("the watch has ended, and changes may have been missed: %w", err))
		case first:
			a.Notef("watching %v after revision %d", p.cover, batch.Revision)
		case batch.Unproven:
			a.Notef("reconnected, and going on after revision %d. Nothing was missed, unless the store was restored from a backup", batch.Revision)
		}
		for _, e := range batch.Events {
			_, _ = a.Out.Write(a.eventLine(e)) // Flush returns the error
		}
		if err := a.Out.Flush(); err != nil {
			return err
		}
	}
}

// poll asks for the store's revision until ctx ends. It reports outages, which would look like
// a store in which nothing changes. And it keeps w up with the store, so that a reconnect does
// not go back to a revision that has long been compacted.
func (a *app) poll(ctx context.Context, p *place, w store.Watcher) {
	ticker := time.NewTicker(a.options.Timeout)
	defer ticker.Stop()
	for down := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		rev, err := snapshot.Revision(ctx, p.store, p.cover)
		if err == nil {
			w.Want(rev)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil && !down:
			a.Notef("%v; still trying", p.fail(err))
		case err == nil && down:
			a.Notef("%s answers again", p.name)
		}
		down = err != nil
	}
}

func (a *app) eventLine(e store.Event) []byte {
	now := time.Now()
	kind := "update"
	switch {
	case e.Deleted:
		kind = "delete"
	case e.Created == e.Modified:
		kind = "create"
	}
	if a.json() {
		o := jsonfile.Object{}.String("event", kind).Int("revision", int64(e.Modified)).String("key", e.Key)
		if !e.Deleted {
			o = o.Bytes("value", e.Value).Version(snapshot.Entry{KeyValue: e.KeyValue})
		}
		return o.String("seen", now.UTC().Format(time.RFC3339Nano)).Line()
	}
	line := fmt.Appendf(nil, "%s  %d  %s  %s", now.Format("15:04:05.000"), e.Modified, kind, console.Word(e.Key))
	if !e.Deleted {
		line = append(line, "  "+console.Excerpt(e.Value, 0, excerptBytes)...)
	}
	return append(line, '\n')
}
