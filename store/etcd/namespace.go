package etcd

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// A namespace is a prefix that keys have in etcd and that callers do not see.
// Its methods add it to copies of requests, and take it off replies in place.
type namespace string

func (ns namespace) limits(l store.Limits) store.Limits {
	// Txn.Size counts a key at most twice, in MaxOps guards and MaxOps operations.
	l.MaxBytes -= 4 * l.MaxOps * len(ns)
	return l
}

// prefixed returns a copy of items, with ns before the key of each.
func prefixed[T any](ns namespace, items []T, key func(*T) *string) []T {
	items = slices.Clone(items)
	for i := range items {
		k := key(&items[i])
		*k = string(ns) + *k
	}
	return items
}

func rangeKey(r *store.Range) *string { return &r.Key }

func (ns namespace) read(req store.ReadRequest) store.ReadRequest {
	if ns != "" {
		req.Ranges, req.From = prefixed(ns, req.Ranges, rangeKey), string(ns)+req.From
		if req.To != "" {
			req.To = string(ns) + req.To
		}
	}
	return req
}

func (ns namespace) txn(txn store.Txn) store.Txn {
	if ns != "" {
		txn.Guards = prefixed(ns, txn.Guards, func(g *store.Guard) *string { return &g.Key })
		txn.Deletes = prefixed(ns, txn.Deletes, rangeKey)
		txn.Puts = prefixed(ns, txn.Puts, func(p *store.Put) *string { return &p.Key })
		txn.Describe = prefixed(ns, txn.Describe, func(key *string) *string { return key })
	}
	return txn
}

// bounds returns etcd's form of a range that begins with ns. It spares the key that is
// the namespace itself, which callers cannot see.
func (ns namespace) bounds(r store.Range) (key, end []byte) {
	key, end = rpc.Bounds(r)
	if ns != "" && r.Key == string(ns) {
		key = append(key, 0)
	}
	return key, end
}

func (ns namespace) strip(kv *store.KeyValue) { kv.Key = strings.TrimPrefix(kv.Key, string(ns)) }

func (ns namespace) result(r store.Result) store.Result {
	for i := range r.Described {
		ns.strip(&r.Described[i])
	}
	return r
}

// page also leaves out the key that is the namespace itself. It would be the
// empty key, which no caller can name.
func (ns namespace) page(p store.Page) store.Page {
	if ns != "" {
		for i := range p.KVs {
			ns.strip(&p.KVs[i])
		}
		p.KVs = slices.DeleteFunc(p.KVs, func(kv store.KeyValue) bool { return kv.Key == "" })
	}
	return p
}

type namespacedWatcher struct {
	store.Watcher
	namespace namespace
}

func (w namespacedWatcher) Next() (store.Batch, error) {
	b, err := w.Watcher.Next()
	for i := range b.Events {
		w.namespace.strip(&b.Events[i].KeyValue)
	}
	b.Events = slices.DeleteFunc(b.Events, func(ev store.Event) bool { return ev.Key == "" })
	return b, err
}

// checkWrapper refuses the client's field of the given name if it holds a wrapper
// that the store has not been told of, or a namespace other than the named one.
func (s *Store) checkWrapper(name string, field any) error {
	v := reflect.ValueOf(field)
	if !s.namespaceNamed && !definedIn(v, "") {
		return fmt.Errorf("the client's %s (%T) is wrapped, and the store would bypass the wrapper: "+
			`name its namespace with WithNamespace, or "" if it has none`, name, field)
	}
	// etcd's wrappers keep their prefix to themselves, so this is a best effort.
	prefix := ""
	for definedIn(v, "/namespace") {
		pfx, inner := v.Elem().FieldByName("pfx"), v.Elem().FieldByName(name)
		if pfx.Kind() != reflect.String || inner.Kind() != reflect.Interface {
			break
		}
		prefix, v = pfx.String()+prefix, inner.Elem()
	}
	named, whole := string(s.namespace), prefix != "" && definedIn(v, "")
	if !strings.HasSuffix(named, prefix) || whole && named != prefix {
		return fmt.Errorf("the client's %s has the namespace %q, and WithNamespace names %q: make them the same", name, prefix, named)
	}
	return nil
}

// definedIn reports whether v points to a struct of clientv3, or of a package under it.
func definedIn(v reflect.Value, subpackage string) bool {
	return v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct &&
		v.Type().Elem().PkgPath() == reflect.TypeFor[clientv3.Client]().PkgPath()+subpackage
}
