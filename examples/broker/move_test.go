package main

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store/etcd/embedded"
)

// A mover follows docs/moving.md with the real command, and knows what the brokers must still have.
type mover struct {
	*cluster
	t       *testing.T
	command string
	tables  map[string]tableInfo
	records map[string][]string // of each table's partition 1
	streams streams
	last    batch          // that was applied
	token   cache.Revision // the highest that an owner has had
}

func newMover(t *testing.T, command string, flags ...string) *mover {
	m := &mover{cluster: &cluster{dir: t.TempDir()}, t: t, command: command, tables: map[string]tableInfo{}, records: map[string][]string{}}
	t.Cleanup(m.close)
	require.NoError(t, m.startNodes(append(flags, "-ttl", "10s", "-offline-after", "1m")...))
	mustCall[none](m, 0, "PUT /databases/d", "")
	m.last = mustCall[batch](m, 0, "POST /writers/w", "")
	m.last.Sequence--
	for _, name := range []string{"orders", "audit", "scratch"} {
		m.create(name)
		m.append(name)
		mustCall[none](m, 0, "POST /commands", fmt.Sprintf(`{"op":"create","name":%q}`, name))
	}
	m.streams = mustCall[streamList](m, 0, "GET /streams", "").Streams
	m.check()
	return m
}

func mustCall[Out any](m *mover, node int, line, body string) Out {
	m.t.Helper()
	out, err := call[Out](m.t.Context(), m.nodes[node], line, body)
	require.NoError(m.t, err, line)
	return out
}

func tablePath(name string) string { return " /databases/d/tables/" + name }

func (m *mover) create(name string) {
	m.tables[name], m.records[name] = mustCall[tableInfo](m, 0, "PUT"+tablePath(name), `{"partitions":2}`), []string{}
}

func (m *mover) append(name string) {
	m.last.Sequence++
	m.last.Records = []string{fmt.Sprint(name, m.last.Sequence, "a"), fmt.Sprint(name, m.last.Sequence, "b")}
	line := fmt.Sprint("POST", tablePath(name), "/partitions/1/records?incarnation=", m.tables[name].Incarnation)
	require.False(m.t, mustCall[appended](m, 0, line, m.last.String()).Duplicate)
	m.records[name] = append(m.records[name], m.last.Records...)
}

// dirs waits until a broker has exactly the directories of the tables, and returns them.
func (m *mover) dirs(n *node) (dirs []string) {
	require.NoError(m.t, until(m.t.Context(), func() error {
		if dirs = must(filepath.Glob(filepath.Join(n.dir, "partitions", "live", "*"))); len(dirs) != 2*len(m.tables) {
			return fmt.Errorf("%s has %v", n.id, dirs)
		}
		return nil
	}))
	return dirs
}

// check asks every running broker for everything.
func (m *mover) check() {
	t := m.t
	for i, n := range m.nodes {
		if n.cmd == nil {
			continue
		}
		require.Len(t, mustCall[[]string](m, i, "GET /databases/d/tables?sync", ""), len(m.tables))
		m.dirs(n)
		for name, info := range m.tables {
			require.Equal(t, info, mustCall[tableInfo](m, i, "GET"+tablePath(name), ""))
			require.Equal(t, m.records[name], mustCall[fetched](m, i, "GET"+tablePath(name)+"/partitions/1/records", "").Records)
		}
		require.Equal(t, streamList{Streams: m.streams}, mustCall[streamList](m, i, "GET /streams", ""))
		require.True(t, mustCall[appended](m, i, "POST"+tablePath("orders")+"/partitions/1/records", m.last.String()).Duplicate)
	}
	var owner ownerInfo
	require.NoError(t, until(t.Context(), func() error {
		owner = mustCall[ownerInfo](m, 0, "GET"+tablePath("orders")+"/partitions/0/owner", "")
		if pending := mustCall[status](m, 0, "GET /status", "").PendingEffects; owner.Broker == "" || pending > 0 {
			return fmt.Errorf("the owner is %q, and %d effects are pending", owner.Broker, pending)
		}
		return nil
	}))
	require.GreaterOrEqual(t, owner.Token, m.token)
	m.token = owner.Token
	for _, s := range m.streams {
		require.DirExists(t, m.topic(s.Topic))
	}
}

// stamp puts a file that only this broker has in each of its directories.
func (m *mover) stamp(n *node) {
	for _, dir := range m.dirs(n) {
		require.NoError(m.t, os.WriteFile(filepath.Join(dir, "stamp"), nil, 0o600))
	}
}

// stamped returns the partitions whose stamps a broker has under "live" or "aside".
func (m *mover) stamped(n *node, under string) (partitions []string) {
	require.NoError(m.t, filepath.WalkDir(filepath.Join(n.dir, "partitions", under), func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == "stamp" {
			hint, _, _ := strings.Cut(filepath.Base(filepath.Dir(path)), "-")
			partitions = append(partitions, hint)
		}
		return err
	}))
	slices.Sort(partitions)
	return partitions
}

func (m *mover) run(args ...string) {
	m.t.Helper()
	out, err := exec.CommandContext(m.t.Context(), m.command, args...).CombinedOutput()
	require.NoError(m.t, err, "%s", out)
}

func (m *mover) stop() {
	for _, n := range m.nodes {
		n.kill()
	}
}

// restart starts brokers on a copy. Each refuses it until it is told to accept it.
func (m *mover) restart(nodes []*node, store ...string) {
	for _, n := range nodes {
		n.args = append([]string{"serve", "-id", n.id, "-dir", n.dir, "-topics", m.topic(""), "-ttl", "10s", "-offline-after", "1m"}, store...)
		require.ErrorContains(m.t, n.start(), "start once with -accept-store")
		require.NoError(m.t, n.start("-accept-store"))
	}
}

func newEtcd(t *testing.T) (*embedded.Server, string) {
	server := must(embedded.Start(t.Context(), embedded.WithoutFsync()))
	t.Cleanup(func() { server.Close() })
	return server, strings.TrimPrefix(server.Endpoints()[0], "http://")
}

func TestMoving(t *testing.T) {
	t.Parallel()
	testmain.NeedServer(t)
	command := filepath.Join(t.TempDir(), "metacache.exe")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", command, "../../cmd/metacache").CombinedOutput()
	require.NoError(t, err, "%s", out)
	kept, scratch := []string{"d_audit_0", "d_audit_1", "d_orders_0", "d_orders_1"}, []string{"d_scratch_0", "d_scratch_1"}
	all := slices.Concat(kept, scratch)

	t.Run("from ZooKeeper to etcd to PostgreSQL", func(t *testing.T) {
		zk, pg := zkserver.New(t, zkserver.Options{}).Addrs()[0], pgserver.New(t).URL()
		_, etcd := newEtcd(t)
		m := newMover(t, command, "-zookeeper", zk)
		for _, n := range m.nodes {
			m.stamp(n)
		}
		move := func(from, to string) {
			m.stop()
			m.run("copy", from, to, "/broker/")
			m.run("diff", from, to, "/broker/")
		}

		// The third broker stays down on etcd, where a table is dropped and created again.
		move("zookeeper://"+zk+"/broker", "etcd://"+etcd)
		m.restart(m.nodes[:2], "-endpoints", etcd)
		m.check()
		require.Equal(t, all, m.stamped(m.nodes[0], "live"))
		require.Equal(t, all, m.stamped(m.nodes[1], "live"))
		dropped := m.tables["scratch"]
		mustCall[none](m, 0, "DELETE"+tablePath("scratch"), "")
		delete(m.tables, "scratch")
		m.check()
		m.create("scratch")
		require.Greater(t, m.tables["scratch"].Incarnation, dropped.Incarnation)
		m.append("orders")
		m.check()

		move("etcd://"+etcd, pg)
		m.restart(m.nodes[:], "-postgres", pg)
		m.check()
		m.append("scratch")
		m.check()
		for _, n := range m.nodes {
			require.Equal(t, kept, m.stamped(n, "live"), n.id)
		}
		require.Equal(t, scratch, m.stamped(m.nodes[2], "aside"))
		late := errOf(call[none](t.Context(), m.nodes[1], fmt.Sprint("DELETE", tablePath("scratch"), "?incarnation=", dropped.Incarnation), ""))
		require.Equal(t, http.StatusConflict, statusCode(late))
	})

	t.Run("from a checkpoint to a wiped etcd", func(t *testing.T) {
		lost, etcd := newEtcd(t)
		m := newMover(t, command, "-endpoints", etcd)
		for _, n := range m.nodes {
			m.stamp(n)
		}
		// The checkpoint is older than the last table, which only the second broker hears of.
		mustCall[none](m, 0, "POST /debug/metacache/checkpoint?sync", "")
		m.nodes[0].kill()
		mustCall[none](m, 1, "PUT"+tablePath("late"), `{"partitions":2}`)
		m.tables["late"] = tableInfo{}
		m.stamp(m.nodes[1])
		m.dirs(m.nodes[2])
		delete(m.tables, "late")
		m.stop()
		require.NoError(t, lost.Close())

		_, etcd = newEtcd(t)
		m.run("copy", filepath.Join(m.nodes[0].dir, "metadata"), "etcd://"+etcd)
		m.restart(m.nodes[:], "-endpoints", etcd)
		m.check()
		m.append("orders")
		m.check()
		for _, n := range m.nodes {
			require.Equal(t, all, m.stamped(n, "live"), n.id)
		}
		require.Equal(t, []string{"d_late_0", "d_late_1"}, m.stamped(m.nodes[1], "aside"))
	})
}

func TestTableFormat(t *testing.T) {
	golden, codec := strings.TrimSpace(string(must(os.ReadFile("testdata/table.json")))), cache.JSON[storedTable]()
	stored := newTable(table{2, map[string]string{"k": "v"}})
	stored.Incarnation = 1767323045006000
	require.Equal(t, golden, string(must(codec.Encode("t", stored, nil))))
	require.Equal(t, stored, must(codec.Decode("t", []byte(golden))))
	require.Equal(t, storedTable{table: table{Partitions: 2}}, must(codec.Decode("t", []byte(`{"partitions":2}`))))
}
