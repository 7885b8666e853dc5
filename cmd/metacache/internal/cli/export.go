package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

func (a *app) exportCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "export SOURCE [PREFIX]", Short: "Write one consistent snapshot, as JSON Lines",
		Long: `Write one consistent snapshot to standard output: a header, a line for each key, and a
trailer. Keys and values keep their exact bytes. An export that failed has no trailer, and no
command accepts it.`,
		Example: `  metacache export etcd://etcd1:2379 /app/ > app.jsonl
  metacache export /var/lib/broker/cache | gzip > broker1.jsonl.gz
  metacache export postgres://db1/app | jq -r 'select(.session) | .key'`,
	}, 1, func(ctx context.Context, places []string, prefix string) error {
		return a.export(ctx, places[0], prefix)
	})
}

func (a *app) export(ctx context.Context, arg, prefix string) error {
	s, err := a.readAll(ctx, arg, snapshot.Prefix(prefix))
	if err != nil {
		return err
	}
	a.Phase("exporting", 0)
	var names int64
	entries := s.Entries
	s.Entries = func(yield func(snapshot.Entry, error) bool) {
		for e, err := range entries {
			a.Advance(1)
			if e.NameOnly {
				names++
			}
			if !yield(e, err) {
				return
			}
		}
	}
	keys, err := jsonfile.Write(a.Out, s)
	if err != nil {
		return err
	}
	if err := a.Out.Flush(); err != nil {
		return err
	}
	a.Notef("exported %s at revision %d", count(keys), s.Revision)
	if names > 0 {
		a.Notef("no value for %s that a mirror filtered out: the checkpoint has only names", count(names))
	}
	return nil
}
