package transfer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

// ErrSameStore means that a copy would write keys of its own source. It would undo whatever was
// written between its read of the one and its read of the other, or delete what it copies.
var ErrSameStore = errors.New("the source and the target are the same store")

// Namespaces are what the source and the target put before each key, on the way to their servers.
type Namespaces struct{ Source, Target string }

// CheckApart returns [ErrSameStore] if the keys to read and those to write overlap on a server,
// and a scratch key in the target shows up in source. Neither addresses nor cluster IDs can tell:
// a store has many of the first, and shares the second with its restored backups and with any etcd
// that was set up alike.
func (p *Plan) CheckApart(ctx context.Context, source store.Store, ns Namespaces) error {
	overlap := p.cover.Under(ns.Source).Intersect(p.cover.Under(ns.Target))
	shared := snapshot.Prefix(ns.Source + source.Limits().PathsUnder).Intersect(snapshot.Prefix(ns.Target + p.target.Limits().PathsUnder))
	if len(overlap) == 0 || len(shared) == 0 {
		return nil
	}
	var err error
	for _, prefix := range scratchPrefixes(shared[0].Key, overlap) {
		err = p.probe(ctx, source, ns, prefix)
		if err == nil || errors.Is(err, ErrSameStore) {
			break
		}
	}
	if errors.Is(err, ErrSameStore) && ns.Source != ns.Target {
		return fmt.Errorf("%w, and both namespaces hold %v. Give a PREFIX that keeps them apart", err, overlap)
	}
	return err
}

// probe writes a scratch key under a prefix, as the server has it, that is in both namespaces.
func (p *Plan) probe(ctx context.Context, source store.Store, ns Namespaces, prefix string) error {
	s, err := newScratch(ctx, p.target, strings.TrimPrefix(prefix, ns.Target))
	if err != nil {
		return err
	}
	defer s.close(ctx)
	key := strings.TrimPrefix(ns.Target+s.name(0), ns.Source)
	for _, err := range snapshot.Read(ctx, source, snapshot.Cover{{Key: key}}, 0) {
		if err != nil {
			return fmt.Errorf("looking for a scratch key in the source: %w", err)
		}
		return ErrSameStore
	}
	return nil
}
