package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/cmd/metacache/internal/console"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/source"
)

// A place is a store or a file that an argument names.
type place struct {
	name  string // which is safe to show
	store *connect.Store
	kind  address.Kind
	file  *source.File
	// cover is the part of the wanted keys that the place can speak for.
	cover snapshot.Cover
	// guessed says that neither the place nor the user has said what it covers.
	guessed bool
}

// fail names p in an error, which may be nil.
func (p *place) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p.name, err)
}

// openStore opens a store, which need not have been made yet.
func (a *app) openStore(ctx context.Context, arg string, writes bool) (*place, error) {
	p := &place{name: address.Redact(arg)}
	addr, err := address.Parse(arg)
	if err != nil {
		return nil, p.fail(err)
	}
	if addr.Kind == address.ZooKeeper && a.env.NeedMemory != nil {
		a.env.NeedMemory()
	}
	a.Phase("connecting to "+string(addr.Kind), 0)
	defer a.Phase("", 0)
	options := a.options
	options.Writes = writes
	p.store, err = connect.Open(ctx, addr, options)
	if err != nil {
		return nil, p.fail(err)
	}
	a.closers = append(a.closers, p.store.Close)
	p.kind, p.cover = addr.Kind, snapshot.Prefix(p.store.Limits().PathsUnder)
	return p, nil
}

var hostAndPort = regexp.MustCompile(`:\d+(/|$)`)

// openFile reads the wanted keys of a file, or of standard input.
func (a *app) openFile(ctx context.Context, arg string, want snapshot.Cover) (p *place, err error) {
	p = &place{name: address.Redact(arg)}
	a.Phase("reading", 0)
	defer a.Phase("", 0)
	tick := func() { a.Advance(1) }
	switch {
	case arg != "-":
		p.file, err = source.Open(ctx, arg, want, tick)
		if errors.Is(err, fs.ErrNotExist) && hostAndPort.MatchString(arg) {
			err = fmt.Errorf("%w. A store begins with etcd://, zookeeper:// or postgres://", err)
		}
	case console.IsTerminal(a.env.Stdin):
		err = errors.New("standard input is a terminal; give it a file or a pipe")
	default:
		p.name = "standard input"
		p.file, err = source.Read(ctx, a.env.Stdin, want, tick)
	}
	if err != nil {
		return nil, p.fail(err)
	}
	a.closers = append(a.closers, p.file.Close)
	for _, note := range p.file.Notes {
		a.Notef("%s: %s", p.name, note)
	}
	p.cover, p.guessed = p.file.Cover, p.file.Guessed
	if shared := p.cover.Intersect(want); p.guessed && len(shared) > 0 && !slices.Equal(want, snapshot.Prefix("")) {
		if !slices.Equal(shared, want) {
			a.Notef("%s: it is taken to cover %v, though all its keys have %v", p.name, want, p.cover)
		}
		p.cover, p.guessed = want, false
	}
	return p, nil
}

// open opens a source for the keys in want, and says so if it covers only some of them.
func (a *app) open(ctx context.Context, arg string, want snapshot.Cover) (p *place, err error) {
	if address.IsURL(arg) {
		p, err = a.openStore(ctx, arg, false)
	} else {
		p, err = a.openFile(ctx, arg, want)
	}
	if err != nil {
		return nil, err
	}
	if p.store != nil && p.store.Unmade != nil {
		return nil, p.fail(p.store.Unmade)
	}
	whole := p.cover
	p.cover = whole.Intersect(want)
	switch {
	case len(p.cover) == 0:
		return nil, p.fail(fmt.Errorf("it says nothing of %v, since it covers only %v", want, whole))
	case p.guessed:
		a.Notef("%s: etcdctl does not record which prefix it read. Going by the keys, it covers %v; give PREFIX if not", p.name, p.cover)
	case !slices.Equal(p.cover, want):
		a.Notef("%s: it covers only %v", p.name, p.cover)
	}
	return p, nil
}

// read returns the keys in a part of p's cover. Its errors name p.
func (p *place) read(ctx context.Context, cover snapshot.Cover) (s snapshot.Snapshot, err error) {
	if p.file != nil {
		s = snapshot.Snapshot{Info: p.file.Info, Entries: p.file.Entries(ctx, cover)}
		s.Cover, s.Guessed = cover, p.guessed
	} else {
		s, err = snapshot.Of(ctx, p.store, cover)
	}
	entries := s.Entries
	s.Entries = func(yield func(snapshot.Entry, error) bool) {
		for e, err := range entries {
			if !yield(e, p.fail(err)) {
				return
			}
		}
	}
	return s, p.fail(err)
}

// readAll opens a source and returns its keys in want.
func (a *app) readAll(ctx context.Context, arg string, want snapshot.Cover) (snapshot.Snapshot, error) {
	p, err := a.open(ctx, arg, want)
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	return p.read(ctx, p.cover)
}
