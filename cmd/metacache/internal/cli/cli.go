// Package cli is the command line: its commands, flags, messages and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/cmd/metacache/internal/console"
)

// The exit codes, besides zero.
const (
	ExitNo          = 1 // the sources differ, or the key is absent
	ExitTrouble     = 2
	ExitInterrupted = 130
)

// errNo ends a command with ExitNo. The command has said why.
var errNo = errors.New("no")

// An Env is what a run of the command has of its process.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// NeedMemory, if not nil, is called before a store is opened that holds all its keys in memory.
	NeedMemory func()
}

// An app is one run of the command.
type app struct {
	*console.Console
	env     Env
	options connect.Options
	output  string
	started bool     // the command line has been accepted
	closers []func() // for what is open
}

// Run runs the command, and returns its exit code.
func Run(ctx context.Context, args []string, env Env) int {
	a := &app{Console: console.New(env.Stdout, env.Stderr), env: env}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // for nil, cobra would take the process's
	var help strings.Builder
	root.SetOut(&help)
	root.SetErr(io.Discard)
	cmd, err := root.ExecuteContextC(ctx)
	fmt.Fprint(a.Out, redactUsage(help.String(), args))
	for _, closer := range a.closers {
		closer()
	}
	outErr := a.Close()
	if outErr != nil && (err == nil || errors.Is(err, errNo)) {
		err = outErr
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return ExitNo
	case ctx.Err() != nil:
		a.Notef("interrupted")
		return ExitInterrupted
	case !a.started:
		a.Notef("%s\nUsage: %s\nRun '%s --help' for more.", redactUsage(err.Error(), args), cmd.UseLine(), cmd.CommandPath())
	default:
		a.Notef("%v", err)
	}
	return ExitTrouble
}

var invalidValue = regexp.MustCompile(`^invalid argument ".*" for "(?:-\w, )?(--[\w-]+)" flag`)

// redactUsage takes passwords out of what cobra says, which may quote any argument.
func redactUsage(text string, args []string) string {
	if strings.HasPrefix(text, "unknown shorthand flag") { // as in -pSECRET
		text, _, _ = strings.Cut(text, " in -")
	}
	if strings.HasPrefix(text, "bad flag syntax") {
		return "bad flag syntax"
	}
	if m := invalidValue.FindStringSubmatch(text); m != nil {
		return "the value of " + m[1] + " is not valid"
	}
	if name, ok := strings.CutPrefix(text, "unknown flag: --"); ok { // which may be most of a URL
		return "unknown flag: --" + name[:strings.IndexAny(name+" ", " :")]
	}
	for _, arg := range args {
		if safe := address.Redact(arg); safe != arg {
			text = strings.NewReplacer(strconv.Quote(arg), strconv.Quote(safe), arg, safe).Replace(text)
		}
	}
	return text
}

const overview = `Look inside, compare and copy the keys of a metadata store.

A STORE is one of:
  etcd://host:2379,host:2379
  zookeeper://host:2181,host:2181/root
  postgres://user@host/database?schema=metacache

A SOURCE is a STORE, or:
  a checkpoint: its directory, its file, or a file that was set aside
  an export
  what "etcdctl get --prefix -w json" printed
  - for any of those three on standard input

Keys are whole keys, as the store has them. Only copy writes to a store.
Output is text on a terminal, and JSON Lines in a pipe. Notes go to stderr.`

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "metacache COMMAND", Long: overview, Version: "unknown", SilenceErrors: true, SilenceUsage: true,
		Example: `  metacache ls -l /var/lib/broker/cache
  metacache export etcd://etcd1:2379 /app/ > app.jsonl
  metacache diff app.jsonl etcd://etcd1:2379
  metacache copy --dry-run zookeeper://zk1:2181/app etcd://etcd1:2379`,
		PersistentPreRunE: a.acceptFlags,
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		root.Version = build.Main.Version
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.output, "output", "o", "", "`format`: text or json (default text on a terminal, json in a pipe)")
	flags.DurationVar(&a.options.Timeout, "timeout", 5*time.Second, "how long a store may take over one request")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)) // it exists
	root.AddCommand(a.lsCommand(), a.getCommand(), a.watchCommand(), a.exportCommand(), a.diffCommand(), a.copyCommand(), connectingTopic(flags))
	return root
}

// connectingTopic adds the flags of the stores' settings, and returns the one page of help
// that lists them. On every page, they would bury the command's own.
func connectingTopic(flags *pflag.FlagSet) *cobra.Command {
	var help strings.Builder
	help.WriteString(`Each setting is read from the store's URL, as in ?cacert=ca.pem, or else from its flag,
or else from its variable. Two stores of one kind share flags and variables, so put what
differs in their URLs. A URL may also begin with user:password@, but other users of the
machine can see a command line: prefer password-file.

etcd:// with no host means ETCDCTL_ENDPOINTS. PostgreSQL also takes the parameters of a libpq
URL, such as sslmode, and PGHOST, PGUSER, PGPASSWORD, PGPASSFILE, PGSERVICE, PGSSL* and the like.
It refuses a check of the server that it cannot make, such as channel_binding=require or sslcrl.
`)
	var kind address.Kind
	for _, s := range connect.Settings {
		if s.Switch {
			flags.Bool(s.Flag(), false, s.Usage)
		} else {
			flags.String(s.Flag(), "", s.Usage)
		}
		flag := flags.Lookup(s.Flag())
		flag.Hidden = true
		if s.Kind != kind {
			kind = s.Kind
			fmt.Fprintf(&help, "\n%s:\n", kind)
		}
		_, usage := pflag.UnquoteUsage(flag)
		fmt.Fprintf(&help, "  ?%s=  --%s  %s\n      %s\n", s.Name, s.Flag(), s.Variable(), usage)
	}
	return &cobra.Command{Use: "connecting", Short: "TLS, credentials and other settings of the stores", Long: help.String()}
}

func (a *app) acceptFlags(cmd *cobra.Command, _ []string) error {
	switch {
	case a.output != "" && a.output != "text" && a.output != "json":
		return errors.New("--output must be text or json")
	case a.options.Timeout < time.Millisecond:
		return errors.New("--timeout must be at least 1ms")
	}
	if err := cmd.ValidateFlagGroups(); err != nil {
		return err
	}
	a.options.Getenv, a.options.Flags = a.env.Getenv, map[string]string{}
	cmd.Flags().Visit(func(f *pflag.Flag) { a.options.Flags[f.Name] = f.Value.String() })
	a.started = true
	return nil
}

// json reports whether results are for a program.
func (a *app) json() bool { return a.output == "json" || a.output == "" && !a.Terminal }

// command completes a command whose arguments are some sources or stores, and then a PREFIX
// or a KEY.
func command(cmd *cobra.Command, places int, run func(ctx context.Context, places []string, last string) error) *cobra.Command {
	least := places
	if strings.HasSuffix(cmd.Use, " KEY") {
		least++
	}
	cmd.Long += "\n\nRun 'metacache help' for what a SOURCE or a STORE is, and 'metacache help connecting' for\nTLS and credentials."
	cmd.Args = cobra.MatchAll(cobra.RangeArgs(least, places+1), func(_ *cobra.Command, args []string) error {
		if len(args) > places && address.IsStore(args[places]) { // which would be shown as a key, with its password
			return errors.New("the last argument is a store, where a key or a prefix belongs")
		}
		return nil
	})
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= places {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for _, scheme := range []string{"etcd://", "zookeeper://", "postgres://"} {
			if len(typed) >= 3 && strings.HasPrefix(scheme, typed) {
				return []string{scheme}, cobra.ShellCompDirectiveNoSpace
			}
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return run(cmd.Context(), args[:places], append(args, "")[places])
	}
	return cmd
}

// count returns "1 key" or "2 keys".
func count(n int64) string {
	if n == 1 {
		return "1 key"
	}
	return strconv.FormatInt(n, 10) + " keys"
}
