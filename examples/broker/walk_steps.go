package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/storetest"
)

const (
	orders  = " /databases/shop/tables/orders"
	scratch = " /databases/shop/tables/scratch"
)

// slowLoad needs to hold a reply, so its reader is a cache in this process.
func (w *walker) slowLoad() {
	w.say("\nF1  A load of table orders reads b=1 and is slow. broker-2 sets b=2. Then the load lands.")
	ask[tableInfo](w, w.nodes[0], "PUT"+orders, `{"partitions":2,"config":{"b":"1"}}`)
	w.do(func() error {
		st, hangUp, err := dialStore(w.ctx, w.store, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		defer hangUp() //nolint:errcheck // this reader has nothing to lose
		link := storetest.Wrap(st)
		c, err := cache.Open(w.ctx, link, w.store.prefix)
		if err != nil {
			return err
		}
		defer c.Close()
		tables, err := cache.NewMap(c, "tables/", cache.JSON[table]())
		if err != nil {
			return err
		}
		reply := link.Hold(storetest.AfterRead, func(call storetest.Call) bool { return !call.Read.KeysOnly && call.Read.Revision == 0 })
		loaded := make(chan error, 1)
		go func() {
			_, err := tables.Get(w.ctx, "shop/orders")
			loaded <- err
		}()
		select {
		case <-reply.Reached():
		case err := <-loaded:
			return err
		}
		ask[tableInfo](w, w.nodes[1], "PUT"+orders+"/config", `{"b":"2"}`)
		err = c.Sync(w.ctx)
		reply.Release()
		if err = errors.Join(err, <-loaded); err != nil {
			return err
		}
		e, err := tables.Peek("shop/orders")
		if err != nil {
			return err
		}
		show(w, "the slow reader now has b", e.Value().Config["b"], "2")
		return w.err
	})
	show(w, "broker-3 has b", ask[tableInfo](w, w.nodes[2], "GET"+orders+"?sync", "").Config["b"], "2")
}

func (w *walker) droppedTable() {
	w.say("\nF2  Table scratch is dropped and created again while two jobs hold the old one.")
	old := ask[tableInfo](w, w.nodes[0], "PUT"+scratch, `{"partitions":3}`)
	ask[none](w, w.nodes[1], "DELETE"+scratch, "")
	ask[tableInfo](w, w.nodes[1], "PUT"+scratch, `{"partitions":1}`)
	stale := fmt.Sprint("?incarnation=", old.Incarnation)
	w.refused("the job that adds a partition", w.nodes[0], "POST"+scratch+"/partitions"+stale, "")
	w.refused("the late clean-up", w.nodes[2], "DELETE"+scratch+stale, "")
	show(w, "partitions of the new table", ask[tableInfo](w, w.nodes[2], "GET"+scratch, "").Partitions, 1)
}

func (w *walker) emptyBatch() {
	w.say("\nF3  A writer's batch 0, sent to broker-1, is empty. Batch 1 goes to broker-2, then to broker-3.")
	const records = orders + "/partitions/0/records"
	b := ask[batch](w, w.nodes[0], "POST /writers/checkout", "")
	ask[appended](w, w.nodes[0], "POST"+records, b.String())
	b.Sequence, b.Records = 1, []string{"order-1", "order-2"}
	show(w, "a duplicate on broker-2", ask[appended](w, w.nodes[1], "POST"+records, b.String()).Duplicate, false)
	show(w, "a duplicate on broker-3", ask[appended](w, w.nodes[2], "POST"+records, b.String()).Duplicate, true)
	show(w, "records", strings.Join(ask[fetched](w, w.nodes[0], "GET"+records+"?sync", "").Records, " "), "order-1 order-2")
}

func (w *walker) leftovers() {
	w.say("\nF4  broker-3 is killed, table scratch is dropped, and broker-3 starts again.")
	n := w.nodes[2]
	dirs := func(when string, want int) {
		var got int
		w.do(func() (err error) { got, err = n.partitionDirs(); return err })
		show(w, "its partition directories "+when, got, want)
	}
	n.kill()
	w.do(func() error { return n.start() }) // which finishes whatever it was doing
	n.kill()
	ask[none](w, w.nodes[0], "DELETE"+scratch, "")
	dirs("while it is down", 3)
	w.do(func() error {
		err := n.start("-prefix", w.top+"/borker/")
		if err == nil {
			return errors.New("broker-3 started on a mistyped prefix")
		}
		w.say("    with a mistyped prefix: %v", err)
		return nil
	})
	dirs("after that", 3)
	w.do(func() error { return n.start() })
	dirs("after a proper start", 2)
}

func (w *walker) replay() {
	w.say("\nF5  Stream foo is created and dropped, and its user deletes its topic. Stream bar is")
	w.say("    dropped with its topic, and a user makes a new one. Then the leader is killed,")
	w.say("    stream baz is created, and all brokers are killed and replay the log.")
	send := func(n *node, op, name string, deleteTopic bool) {
		ask[commandInfo](w, n, "POST /commands", fmt.Sprintf(`{"op":%q,"name":%q,"deleteTopic":%t}`, op, name, deleteTopic))
	}
	settle := func() (s status) {
		w.do(func() error {
			return until(w.ctx, func() (err error) {
				if s, err = call[status](w.ctx, w.nodes[0], "GET /status?sync", ""); err == nil && s.PendingEffects > 0 {
					err = fmt.Errorf("%d effects are pending", s.PendingEffects)
				}
				return err
			})
		})
		return s
	}
	topic := func(name string) string { return w.topic(topicNamespace + name) }
	exists := func(name string) bool { _, err := os.Stat(topic(name)); return err == nil }

	send(w.nodes[0], "create", "foo", false)
	send(w.nodes[1], "drop", "foo", false)
	send(w.nodes[1], "create", "bar", false)
	send(w.nodes[2], "drop", "bar", true)
	leader := settle().Leader
	w.do(func() error { return errors.Join(os.Remove(topic("foo")), os.Mkdir(topic("bar"), 0o755)) })
	var survivor *node
	for _, n := range w.nodes {
		if n.id == leader {
			n.kill()
		} else {
			survivor = n
		}
	}
	send(survivor, "create", "baz", false)
	for _, n := range w.nodes {
		n.kill()
	}
	w.say("    topic baz exists before the restart: %t", exists("baz"))
	for _, n := range w.nodes {
		w.do(func() error { return n.start() })
	}
	settle()
	show(w, "topic foo came back", exists("foo"), false)
	show(w, "the user's topic bar survived", exists("bar"), true)
	show(w, "topic baz exists", exists("baz"), true)
}

func (w *walker) offlineStart() {
	w.say("\nAnd a restart without etcd: broker-3 is killed, orders gets b=3, etcd stops, and")
	w.say("    broker-3 starts again from its checkpoint.")
	n := w.nodes[2]
	describe := func(wantB string, wantStale bool) {
		var t tableInfo
		var stale bool
		w.do(func() (err error) { t, stale, err = callMarked[tableInfo](w.ctx, n, "GET"+orders, ""); return err })
		show(w, "broker-3 has b", t.Config["b"], wantB)
		show(w, "marked as stale", stale, wantStale)
	}
	ask[none](w, n, "POST /debug/metacache/checkpoint", "") // or it would write one within seconds
	n.kill()
	ask[tableInfo](w, w.nodes[0], "PUT"+orders+"/config", `{"b":"3"}`)
	w.do(w.stopEtcd)
	w.do(func() error { return n.start("-offline-after", "100ms") })
	describe("2", true)
	_, err := call[fetched](w.ctx, n, "GET"+orders+"/partitions/0/records", "")
	show(w, "the status of a request for records", statusCode(err), http.StatusServiceUnavailable)

	w.say("    etcd starts again.")
	w.do(func() error { return w.startEtcd(w.ctx) })
	w.do(func() error {
		return until(w.ctx, func() error {
			s, stale, err := callMarked[status](w.ctx, n, "GET /status", "")
			if err == nil && (stale || s.Brokers[n.id] != *n.url.Load()) {
				err = errors.New("broker-3 has not registered")
			}
			return err
		})
	})
	describe("3", false)
}
