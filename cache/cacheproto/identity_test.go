package cacheproto_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/metacache/metacache/cache/cacheproto"
)

func TestR12_AnElementThatNothingIdentifiesIsRefused(t *testing.T) {
	typed := func(name, url string) *apipb.Method {
		return &apipb.Method{Name: name, RequestTypeUrl: url, RequestStreaming: true}
	}
	for name, tc := range map[string]struct{ old, v *apipb.Api }{
		"every field":      {api(newer(method("a"), "x")), api(method("b"))},
		"another name":     {api(newer(typed("a", "u"), "x")), api(typed("b", "u"))},
		"a boolean":        {api(newer(typed("a", ""), "x")), api(typed("b", ""))},
		"a shared field":   {api(newer(typed("a", "u"), "x"), typed("b", "u")), api(typed("c", "u"), typed("b", "u"))},
		"edited and moved": {api(newer(typed("a", "u"), "x"), method("b")), api(method("b"), typed("a", "v"))},
		"one of twins":     {api(newer(method("a"), "x"), newer(method("a"), "y")), api(method("a"))},
	} {
		t.Run(name, func(t *testing.T) {
			prev, err := proto.Marshal(tc.old)
			require.NoError(t, err)
			_, err = cacheproto.Codec[*apipb.Api]().Encode("k", tc.v, prev)
			require.ErrorContains(t, err, "google.protobuf.Api.methods[")
		})
	}
	requireUpdate(t, api(method("a")), api(method("b")), api(method("b")))
}
