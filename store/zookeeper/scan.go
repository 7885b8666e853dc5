package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A server builds each reply whole, and a client cannot bound its size. So a request
// names only as many nodes as fit a budget if each is as large as it might be, and
// many requests go out together only while replies prove small.
const (
	readBudget   = 32 << 20 // bytes that one reply may be expected to reach
	waveBytes    = 4 << 20  // that the replies to one wave of requests should add up to
	maxWave      = 64       // requests
	maxPathBytes = 64 << 10 // of the paths in one request
)

// load reads the tree for the first time. The watches are set, so a node that it
// misses, or reads too early, has an event.
func (l *link) load(ctx context.Context) error {
	scanned := 0
	err := l.walk(ctx, l.s.tops(), func(paths []string) {
		l.s.mu.Lock()
		defer l.s.mu.Unlock()
		scanned += len(paths)
		l.s.scanned = max(l.s.scanned, scanned)
	})
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	l.loading = false
	return err
}

// walk reads each of tops and all that is below it, and passes the paths that it
// has read to visited.
func (l *link) walk(ctx context.Context, tops []string, visited func([]string)) error {
	const atOnce = 8192
	for todo := tops; len(todo) > 0; {
		paths := todo[max(len(todo)-atOnce, 0):]
		todo = todo[:len(todo)-len(paths)]
		parents, err := l.read(ctx, paths)
		if err != nil {
			return err
		}
		visited(paths)
		children, err := l.list(ctx, parents)
		if err != nil {
			return err
		}
		todo = append(todo, children...)
	}
	return nil
}

// An item is a path to ask about, and a bound on the bytes of the answer.
type item struct {
	path  string
	bytes int
}

// read gives the tracker the state of each of paths, and returns those that have children.
func (l *link) read(ctx context.Context, paths []string) (parents []item, err error) {
	// Nodes of a known size go last, and so mostly into one request. They include the
	// busy ones, which must be read at one zxid if there is to be a cut.
	var items, sized []item
	l.s.mu.Lock()
	for _, path := range paths {
		if n, _ := l.latestLocked(path); n != nil {
			sized = append(sized, item{path, min(2*len(n.Data)+16<<10, l.s.cfg.MaxRequestBytes)})
		} else {
			items = append(items, item{path, l.s.cfg.MaxRequestBytes})
		}
	}
	l.s.mu.Unlock()
	var found []item // the reader's, until ask has returned nil
	err = l.ask(ctx, append(items, sized...), wire.GetData, func(path string, r *wire.Result) {
		if r.Code == wire.NoNode {
			l.observeLocked(path, nil)
			return
		}
		if path == l.s.layout.Root || plan.Within(path, l.s.layout.Stamps) {
			r.Data = nil // these are not keys, whatever they hold
		} else if r.Data == nil && r.Stat.Owner != 0 {
			r.Data = []byte{} // an ephemeral node is no directory: it may be another program's lock
		}
		l.observeLocked(path, &tree.Node{
			Data: r.Data, Czxid: r.Stat.Czxid, Mzxid: r.Stat.Mzxid, Owner: r.Stat.Owner, Version: r.Stat.Version,
			Directory: plan.DirectoryOf(r.Data, r.Stat),
		})
		if r.Stat.Children > 0 {
			const bytesPerName = 256
			found = append(found, item{path, int(r.Stat.Children) * bytesPerName})
		}
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// list returns the paths of the children of parents.
func (l *link) list(ctx context.Context, parents []item) ([]string, error) {
	var children []string
	err := l.ask(ctx, parents, wire.GetChildren, func(path string, r *wire.Result) {
		below := plan.Below(path)
		for _, name := range r.Children {
			if child := below + name; !plan.Ignored(child) {
				children = append(children, child)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return children, nil
}

// ask sends requests for items. It calls take for each result that is OK or NoNode,
// in stream order and with the lock held.
func (l *link) ask(ctx context.Context, items []item, request func([]string) wire.Request, take func(string, *wire.Result)) error {
	for wave := 1; len(items) > 0; {
		var calls []*wire.Call
		for len(calls) < wave && len(items) > 0 {
			paths := nextRequest(items)
			items = items[len(paths):]
			calls = append(calls, l.conn.Send(request(paths), func(r wire.Reply) {
				l.s.mu.Lock()
				defer l.s.mu.Unlock()
				for i := range r.Results {
					if result := &r.Results[i]; result.Code == wire.OK || result.Code == wire.NoNode {
						take(paths[i], result)
					} else {
						l.unreadableLocked(paths[i], result.Code)
					}
				}
				l.markLocked(r)
			}))
		}
		bytes := 1
		for _, call := range calls {
			r, err := call.Wait(ctx)
			if err != nil {
				return err
			} else if r.Code == wire.Unimplemented {
				return refusal{errors.New("the server lacks multiRead: ZooKeeper 3.6 or later is needed")}
			} else if r.Code != wire.OK {
				return r.Code
			}
			bytes += r.Size
		}
		if err := l.conn.Err(); err != nil {
			return err
		}
		wave = max(1, min(4*wave, maxWave, wave*waveBytes/bytes))
	}
	return nil
}

// nextRequest returns the paths of as many of items as one request may name.
func nextRequest(items []item) (paths []string) {
	const framing = 14
	reply, request := 0, 0
	for _, it := range items {
		reply, request = reply+it.bytes, request+len(it.path)+framing
		if len(paths) > 0 && (reply > readBudget || request > maxPathBytes) {
			break
		}
		paths = append(paths, it.path)
	}
	return paths
}

func (l *link) unreadableLocked(path string, code wire.Code) {
	err := refusal{fmt.Errorf("cannot read %q: %w", path, code)}
	if !plan.Within(path, l.s.layout.Stamps) {
		l.failBlindLocked(err)
		return
	}
	// Only writes need the stamps.
	l.denied[path] = fmt.Errorf("%w; %s", err, l.s.cfg.stampsAdvice())
	l.tracker.Learn(path, nil)
}

// deniedLocked returns why one of the stamps cannot be read, or nil if all can.
func (l *link) deniedLocked() error {
	for _, err := range l.denied {
		return err
	}
	return nil
}

// rereadDenied tries the unreadable stamps again. No event need tell the store that
// someone has deleted them, or changed their ACLs.
func (l *link) rereadDenied(ctx context.Context) {
	l.s.mu.Lock()
	paths := slices.Collect(maps.Keys(l.denied))
	l.s.mu.Unlock()
	_, _ = l.read(ctx, paths) // if it fails, they still count as unreadable
}

func (l *link) rescanPeriodically(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(l.s.cfg.RescanInterval):
		}
		for _, top := range l.s.tops() {
			err := l.rescan(ctx, top)
			if err != nil && ctx.Err() == nil {
				l.conn.Fail(err)
			}
		}
	}
}

// rescan reads top and all below it again. ZooKeeper sends no event for a node that
// the client may not read, nor for a change of ACL. If a node is unreadable or not
// as the events left it, the link fails, and the next one starts afresh.
func (l *link) rescan(ctx context.Context, top string) error {
	seen := map[string]bool{}
	err := l.walk(ctx, []string{top}, func(paths []string) {
		for _, path := range paths {
			seen[path] = true
		}
	})
	if err != nil {
		return err
	}
	l.s.mu.Lock()
	held := l.s.history.Tree().Copy()
	l.s.mu.Unlock()
	var unlisted []string
	for path := range held.In(store.Range{Key: plan.Below(top), Prefix: true}) {
		if !seen[path] {
			unlisted = append(unlisted, path)
		}
	}
	_, err = l.read(ctx, unlisted)
	return err
}
