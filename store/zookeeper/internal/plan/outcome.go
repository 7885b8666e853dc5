package plan

import (
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// An Outcome is what a multi did.
type Outcome struct {
	store.Result
	// Wrote has the new state of each node, but for the stamps.
	Wrote map[string]*tree.Node
	// Misowned is a key that another program had just created again with another
	// lease than the put asked for, or "".
	Misowned string
}

// Outcome reads the reply to a multi that succeeded.
func (p *Plan) Outcome(r wire.Reply) Outcome {
	out := Outcome{Result: store.Result{Revision: store.Revision(r.Zxid), Deleted: p.Deleted}, Wrote: p.wrote}
	for path, n := range p.wrote {
		if i, ok := p.setAt[path]; ok {
			stat := r.Results[i].Stat
			if stat.Owner != n.Owner {
				out.Misowned = path
			}
			n.Czxid, n.Mzxid, n.Owner, n.Version = stat.Czxid, stat.Mzxid, stat.Owner, stat.Version
			n.Directory = DirectoryOf(n.Data, stat)
		} else if n != nil {
			n.Czxid, n.Mzxid = r.Zxid, r.Zxid
		}
	}
	out.Described = p.describe(p.wrote)
	return out
}

// DirectoryOf returns the [tree.Node.Directory] of a node that a server has described.
func DirectoryOf(data []byte, stat wire.Stat) *tree.Directory {
	if data != nil && stat.ChildChanges == 0 {
		return nil
	}
	// Creations and deletions add up to ChildChanges, and differ by Children.
	return &tree.Directory{Ctime: stat.Ctime, Pzxid: stat.Pzxid, TwiceCreations: stat.ChildChanges + stat.Children}
}

// Unwritten returns the result of a plan that has no key to write, in a cut at zxid.
func (p *Plan) Unwritten(zxid int64) store.Result {
	return store.Result{Revision: store.Revision(zxid), Described: p.describe(nil)}
}

func (p *Plan) describe(wrote map[string]*tree.Node) (kvs []store.KeyValue) {
	for _, kv := range p.described {
		if n, ok := wrote[kv.Key]; ok {
			kv = n.Describe(kv.Key)
		} else if kv.Modified == 0 {
			kv = store.KeyValue{}
		}
		kvs = append(kvs, kv)
	}
	return kvs
}
