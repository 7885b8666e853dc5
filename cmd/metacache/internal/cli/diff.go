package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/jsonfile"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

// A verdict is what diff makes of one key.
type verdict string

const (
	equal        verdict = "equal"
	onlyInFirst  verdict = "only_in_first"
	onlyInSecond verdict = "only_in_second"
	otherValue   verdict = "value"
	otherSession verdict = "session" // one side has it on a session, and the other for good

	onSession   verdict = "on a session"
	nameOnly    verdict = "name only"
	nameMissing verdict = "name only, and the other side lacks it"
)

func (a *app) diffCommand() *cobra.Command {
	var sessions bool
	cmd := command(&cobra.Command{
		Use: "diff SOURCE SOURCE [PREFIX]", Short: "Compare two sources",
		Long: `Compare the keys and values of two sources, where both cover them. Revisions are not compared.
Like copy, it leaves out keys on sessions, unless --sessions is given.

In text, - marks a key that only the first has, + one that only the second has, and ~ one that
differs. It exits with 0 if they are equal, 1 if they are not, and 2 on trouble.`,
		Example: `  metacache diff zookeeper://zk1:2181/app etcd://etcd1:2379
  metacache diff /var/lib/broker/cache etcd://etcd1:2379 /app/topics/
  metacache diff yesterday.jsonl postgres://db1/app | jq -r .key`,
	}, 2, func(ctx context.Context, places []string, prefix string) error {
		return a.diff(ctx, places, prefix, sessions)
	})
	cmd.Flags().BoolVar(&sessions, "sessions", false, "also compare keys that are on sessions")
	return cmd
}

// readBoth returns two sources' keys in the cover that they share.
func (a *app) readBoth(ctx context.Context, args []string, want snapshot.Cover) (both [2]snapshot.Snapshot, err error) {
	if args[0] == "-" && args[1] == "-" {
		return both, errors.New("only one source can be standard input")
	}
	var places [2]*place
	for i := range places {
		places[i], err = a.open(ctx, args[i], want)
		if err != nil {
			return both, err
		}
	}
	cover := places[0].cover.Intersect(places[1].cover)
	if len(cover) == 0 {
		return both, errors.New("the sources cover no key in common, so nothing can be compared")
	}
	for i, p := range places {
		both[i], err = p.read(ctx, cover)
		if err != nil {
			return both, err
		}
	}
	return both, nil
}

func (a *app) diff(ctx context.Context, args []string, prefix string, sessions bool) error {
	both, err := a.readBoth(ctx, args, snapshot.Prefix(prefix))
	if err != nil {
		return err
	}
	a.Phase("comparing", 0)
	counts := map[verdict]int64{}
	for pair, err := range snapshot.Join(both[0].Entries, both[1].Entries) {
		if err != nil {
			return err
		}
		v := judge(pair.Left, pair.Right, sessions)
		counts[v]++
		a.Advance(1)
		if _, err := a.Out.Write(a.differenceLine(v, pair)); err != nil {
			return err
		}
	}
	if err := a.Out.Flush(); err != nil {
		return err
	}
	if n := counts[onSession]; n > 0 {
		a.Notef("not compared: %s on sessions (see --sessions)", count(n))
	}
	if n := counts[nameOnly] + counts[nameMissing]; n > 0 {
		a.Notef("not compared: %s of which a checkpoint has only the names; the other source lacks %d of those", count(n), counts[nameMissing])
	}
	scope := fmt.Sprintf("%v, at revisions %d and %d", both[0].Cover, both[0].Revision, both[1].Revision)
	differing := counts[otherValue] + counts[otherSession]
	if differing+counts[onlyInFirst]+counts[onlyInSecond] == 0 {
		a.Notef("equal: %s (compared %s)", count(counts[equal]), scope)
		return nil
	}
	a.Notef("not equal: %d only in the first, %d only in the second, %d different, %d the same (compared %s)",
		counts[onlyInFirst], counts[onlyInSecond], differing, counts[equal], scope)
	return errNo
}

// judge takes a key's version on each side. One of them may be nil.
func judge(first, second *snapshot.Entry, sessions bool) verdict {
	isName := func(e *snapshot.Entry) bool { return e != nil && e.NameOnly }
	isDurable := func(e *snapshot.Entry) bool { return e != nil && !e.OnSession() }
	switch oneSided := first == nil || second == nil; {
	case (isName(first) || isName(second)) && oneSided:
		return nameMissing
	case isName(first) || isName(second):
		return nameOnly
	case !sessions && !isDurable(first) && !isDurable(second):
		return onSession
	case second == nil:
		return onlyInFirst
	case first == nil:
		return onlyInSecond
	case !bytes.Equal(first.Value, second.Value):
		return otherValue
	case first.OnSession() != second.OnSession():
		return otherSession
	}
	return equal
}

// differenceLine returns nil for a verdict that is no difference.
func (a *app) differenceLine(v verdict, pair snapshot.Pair[snapshot.Entry]) []byte {
	switch {
	case v != onlyInFirst && v != onlyInSecond && v != otherValue && v != otherSession:
		return nil
	case a.json():
		o := jsonfile.Object{}.String("key", pair.Key).String("difference", string(v))
		if pair.Left != nil {
			o = o.Bytes("first", pair.Left.Value)
		}
		if pair.Right != nil {
			o = o.Bytes("second", pair.Right.Value)
		}
		return o.Line()
	case v == onlyInFirst:
		return fmt.Appendf(nil, "- %s\n", console.Word(pair.Key))
	case v == onlyInSecond:
		return fmt.Appendf(nil, "+ %s\n", console.Word(pair.Key))
	case v == otherSession:
		return fmt.Appendf(nil, "~ %s  (on a session in only one)\n", console.Word(pair.Key))
	}
	first, second, at := pair.Left.Value, pair.Right.Value, 0
	for at < min(len(first), len(second)) && first[at] == second[at] {
		at++
	}
	return fmt.Appendf(nil, "~ %s\n    - %s\n    + %s\n", console.Word(pair.Key), console.Excerpt(first, at, excerptBytes), console.Excerpt(second, at, excerptBytes))
}
