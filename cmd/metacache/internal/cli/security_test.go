package cli_test

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store/etcd"
)

// deadAddress returns a port of the test's own, which hangs up on every connection.
func deadAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conn.Close()
		}
	}()
	return l.Addr().String()
}

func TestNoMistakeShowsAPassword(t *testing.T) {
	t.Parallel()
	sh, dead := shell{t: t}, deadAddress(t)
	file := writeFile(t, exportOf(`{"prefix":""}`))
	for _, scheme := range []string{"etcd://", "zookeeper://", "postgres://", "postgress://", "etcd:/", ""} {
		for _, rest := range []string{
			"u:hunter2@HOST", "u:hunter2", "u:hunter2@HOST:x", "u:1/hunter2@HOST", "u:1?hunter2@HOST", "u:hunter2%zz@HOST", "u:x@hunter2@HOST",
			"u:hunter2@HOST?sslmode=no", "HOST?password=hunter2&sslmode=no", "HOST?password=x&hunter2", "u:hunter2\n\"@[HOST",
			"HOST/db&password=hunter2", "HOST/db password=hunter2", "HOST?schema=s?password=hunter2", "HOST?cacert=f;password=hunter2",
		} {
			if rest == "u:hunter2" && !strings.HasSuffix(scheme, "//") { // which could only be a file's name
				continue
			}
			url := scheme + strings.Replace(rest, "HOST", dead, 1)
			for _, args := range [][]string{{"ls", url}, {"copy", file, url}, {url}, {"ls", file, "--timeout", url}, {"ls", file, "--long=" + url}, {"ls", "--" + url}, {"completion", "bash", url}} {
				r := sh.run(2, append([]string{"--timeout=5ms"}, args...)...)
				assert.NotContains(t, r.stdout+r.stderr, "hunter2", args)
			}
		}
	}
	assert.NotContains(t, sh.run(0, "help", "etcd://u:hunter2@"+dead).stdout, "hunter2")
	for _, args := range [][]string{
		{"ls", "-phunter2", file}, {"ls", "-password=hunter2", file}, {"ls", "--pasword=hunter2", file}, {"ls", "---password=hunter2", file},
		{"ls", "host=h password=hunter2"}, {"export", file, "etcd://u:hunter2@" + dead},
		{"ls", "postgres://" + dead + "?user=u:hunter2"}, {"ls", "postgres://u%3Ahunter2@" + dead},
	} {
		r := sh.run(2, args...)
		assert.NotContains(t, r.stdout+r.stderr, "hunter2", args)
	}
}

func TestTwoEtcdsWithOtherCredentials(t *testing.T) {
	t.Parallel()
	from, to := openSite(t, etcdURL(t)), etcdURL(t)
	from.put("k", "v")
	for url, password := range map[string]string{from.url: "first", to: "second"} {
		client, err := etcd.Dial(clientv3.Config{Endpoints: []string{strings.TrimPrefix(url, "etcd://")}})
		require.NoError(t, err)
		defer client.Close()
		_, err = client.UserAdd(t.Context(), "root", password)
		require.NoError(t, err)
		_, err = client.UserGrantRole(t.Context(), "root", "root")
		require.NoError(t, err)
		_, err = client.AuthEnable(t.Context())
		require.NoError(t, err)
	}
	sh := shell{t: t, env: map[string]string{"ETCDCTL_USER": "root:first", "ETCDCTL_ENDPOINTS": strings.Replace(from.url, "etcd", "http", 1)}}
	sh.run(2, "ls", to).says("authentication failed")
	assert.Contains(t, sh.run(0, "copy", "etcd://", to+"?password-file="+writeFile(t, "second\n")).stdout, `"created":1`)
}

func TestZooKeeperWithTLS(t *testing.T) {
	t.Parallel()
	server, file := zkserver.NewWithTLS(t)
	url := "zookeeper://" + server.SecureAddr + "/app"
	sh := shell{t: t, stdin: exportOf(`{"prefix":"/app/"}`, "/app/k"), env: map[string]string{"ZOOKEEPER_CERT": file, "ZOOKEEPER_KEY": file}}
	sh.run(2, "ls", url).says("unknown authority")
	assert.Contains(t, sh.run(0, "copy", "--zookeeper-cacert", file, "-", url).stdout, `"created":1`)
}

func TestZooKeeperWithADigest(t *testing.T) {
	t.Parallel()
	root := zkserver.NewRoot()
	sh, url := shell{t: t, stdin: exportOf(`{"prefix":""}`, root+"/k")}, zooKeeperURL(t, root)
	sh.run(0, "copy", "--zookeeper-user", "ops:secret", "-", url)
	sh.run(2, "ls", url+"?user=ops&password=wrong").says("permission denied")
	assert.Equal(t, "v", sh.run(0, "get", strings.Replace(url, "//", "//ops:secret@", 1), root+"/k").stdout)
}

func TestPostgresSettingsThatOnlyLibpqKnows(t *testing.T) {
	t.Parallel()
	s := openSite(t, postgresURL(t))
	s.put("k", "v")
	sh := shell{t: t}
	assert.Equal(t, "v", sh.run(0, "get", s.url+"&keepalives=1&gssencmode=disable&channel_binding=prefer", "k").stdout)
	sh.run(2, "ls", s.url+"&channel_binding=require").says("cannot do what channel_binding")
	shell{t: t, env: map[string]string{"PGSSLCRL": "revoked.pem"}}.run(2, "ls", s.url).says("PGSSLCRL")
	shell{t: t, env: map[string]string{"PGOPTIONS": "-c role=nobody"}}.run(2, "ls", s.url).says(`role "nobody" does not exist`)
}
