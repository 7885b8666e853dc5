package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

func (a *app) getCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "get SOURCE KEY", Short: "Print a key's value",
		Long: `Print a key's value: in a pipe its exact bytes, and on a terminal with control characters
escaped. With --output json, print its revisions too.

It exits with 1 if the key is absent, and with 2 if the source cannot tell.`,
		Example: `  metacache get etcd://etcd1:2379 /app/topics/orders | jq .
  metacache get /var/lib/broker/cache/checkpoint.aside.1 /app/config > config.bin`,
	}, 1, func(ctx context.Context, places []string, key string) error { return a.get(ctx, places[0], key) })
}

func (a *app) get(ctx context.Context, arg, key string) error {
	if key == "" {
		return errors.New("the key is empty")
	}
	s, err := a.readAll(ctx, arg, snapshot.Cover{{Key: key}})
	if err != nil {
		return err
	}
	for e, err := range s.Entries {
		if err != nil {
			return err
		}
		return a.printValue(e)
	}
	a.Notef("there is no key %q at revision %d", key, s.Revision)
	return errNo
}

func (a *app) printValue(e snapshot.Entry) error {
	out := e.Value
	switch {
	case e.NameOnly:
		return fmt.Errorf("%q existed, but the checkpoint has only its name, as for any key that a mirror filters out", e.Key)
	case a.output == "json":
		out = jsonfile.Object{}.String("key", e.Key).Bytes("value", e.Value).Version(e).Line()
	case a.Terminal:
		text := console.Escape(string(e.Value))
		if text != string(e.Value) {
			a.Notef("the value is shown with escapes; send it to a file or a pipe for its exact bytes")
		}
		out = []byte(strings.TrimSuffix(text, "\n") + "\n")
	}
	_, err := a.Out.Write(out)
	return err
}
