package cli

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

func (a *app) lsCommand() *cobra.Command {
	var long bool
	cmd := command(&cobra.Command{
		Use: "ls SOURCE [PREFIX]", Short: "List keys",
		Long: "List the keys of one snapshot, in bytewise order.",
		Example: `  metacache ls etcd://etcd1:2379 /app/topics/
  metacache ls -l /var/lib/broker/cache
  metacache ls -l app.jsonl | jq -r 'select(.size > 100000) | .key'`,
	}, 1, func(ctx context.Context, places []string, prefix string) error {
		return a.ls(ctx, places[0], prefix, long)
	})
	cmd.Flags().BoolVarP(&long, "long", "l", false, "also show revisions, sizes and sessions")
	return cmd
}

func (a *app) ls(ctx context.Context, arg, prefix string, long bool) error {
	p, err := a.open(ctx, arg, snapshot.Prefix(prefix))
	if err != nil {
		return err
	}
	if p.store != nil && !long {
		p.store.Store = keysOnly{p.store.Store}
	}
	s, err := p.read(ctx, p.cover)
	if err != nil {
		return err
	}
	width := max(len(strconv.FormatInt(int64(s.Revision), 10)), len("MODIFIED"))
	row := func(created, modified, size, session, key string) []byte {
		return fmt.Appendf(nil, "%*s  %*s  %7s  %-16s  %s\n", width, created, width, modified, size, session, key)
	}
	if long && !a.json() {
		_, _ = a.Out.Write(row("CREATED", "MODIFIED", "SIZE", "SESSION", "KEY")) // Out keeps its error
	}
	a.Phase("listing", 0)
	for e, err := range s.Entries {
		if err != nil {
			return err
		}
		var line []byte
		switch {
		case a.json():
			line = describe(e, long).Line()
		case !long:
			line = []byte(console.Word(e.Key) + "\n")
		case e.NameOnly:
			line = row("?", "?", "?", "?", console.Word(e.Key))
		default:
			session := "-"
			if e.OnSession() {
				session = strconv.FormatUint(uint64(e.Lease), 16)
			}
			line = row(fmt.Sprint(e.Created), fmt.Sprint(e.Modified), strconv.Itoa(len(e.Value)), session, console.Word(e.Key))
		}
		if _, err := a.Out.Write(line); err != nil {
			return err
		}
		a.Advance(1)
	}
	return nil
}

// keysOnly spares a store the sending of values that nobody will see.
type keysOnly struct{ store.Store }

func (k keysOnly) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	req.KeysOnly = true
	return k.Store.Read(ctx, req)
}

func describe(e snapshot.Entry, long bool) jsonfile.Object {
	o := jsonfile.Object{}.String("key", e.Key)
	if long && !e.NameOnly {
		o = o.Int("size", int64(len(e.Value)))
	}
	if long {
		o = o.Version(e)
	}
	return o
}
