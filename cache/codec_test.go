package cache_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

func TestJSONCodec(t *testing.T) {
	type topic struct {
		Partitions int `json:"partitions"`
	}
	codec := cache.JSON[topic]()
	prev := []byte(`{"Partitions": 1, "tier": "cold"}`)
	v, err := codec.Decode("k", prev)
	require.NoError(t, err)
	require.Equal(t, topic{Partitions: 1}, v)

	data, err := codec.Encode("k", topic{Partitions: 2}, prev)
	require.NoError(t, err)
	require.Equal(t, `{"Partitions": 2, "tier": "cold"}`, string(data))
}

func TestStringCodecKeepsEveryByte(t *testing.T) {
	for _, s := range []string{"", "a", " a\r\n", "\xef\xbb\xbfa", "\xff\x00"} {
		data, err := cache.String().Encode("k", s, []byte("old"))
		require.NoError(t, err)
		require.Equal(t, s, string(data))
		got, err := cache.String().Decode("k", data)
		require.NoError(t, err)
		require.Equal(t, s, got)
	}
}

func TestBytesCodecCopies(t *testing.T) {
	v := []byte("abc")
	data, err := cache.Bytes().Encode("k", v, nil)
	require.NoError(t, err)
	got, err := cache.Bytes().Decode("k", data)
	require.NoError(t, err)
	require.Equal(t, v, got)

	clear(v)
	clear(got)
	require.Equal(t, "abc", string(data))
}
