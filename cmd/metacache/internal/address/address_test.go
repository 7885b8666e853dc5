package address

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	none := map[string]string{}
	for url, want := range map[string]Address{
		"etcd://a,b:1,[::1],[::1]:2":    {Kind: Etcd, Hosts: []string{"a:2379", "b:1", "[::1]:2379", "[::1]:2"}, Params: none},
		" ZooKeeper://u:p@s:#%2F@z/r\r": {Kind: ZooKeeper, User: "u", Password: "p@s:#/", Hosts: []string{"z:2181"}, Path: "/r", Params: none},
		"postgresql://db/app?user=me@corp&password=a+b": {
			Kind: Postgres, Hosts: []string{"db"}, Path: "/app", Params: map[string]string{"user": "me@corp", "password": "a+b"},
		},
		"postgres://": {Kind: Postgres, Params: none},
	} {
		got, err := Parse(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, got)
	}
	for _, url := range []string{"http://a:2379", "etcd://a:0", "etcd://a:b", "etcd://a b", "etcd://::1", "etcd://u:1/2@a", "etcd://u:%zz@a", "etcd://a?tls"} {
		_, err := Parse(url)
		assert.Error(t, err, url)
	}
}

func TestRedact(t *testing.T) {
	for arg, want := range map[string]string{
		"postgres://u:secret@db/app?password=secret&schema=s": "postgres://db/app?schema=s",
		"postgres://u:secret":        "postgres://...",
		"postgres:/u:secret@db":      "postgres:...@db",
		"host=db password='se cret'": "host=db password=...",
		`C:\exports\app.jsonl`:       `C:\exports\app.jsonl`,
	} {
		assert.Equal(t, want, Redact(arg))
	}
}
