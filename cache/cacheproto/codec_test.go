package cacheproto_test

import (
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/metacache/metacache/cache/cacheproto"
)

// newer gives m a field that its type does not know.
func newer[T proto.Message](m T, value string) T {
	tag := protowire.AppendTag(nil, 1000, protowire.BytesType)
	m.ProtoReflect().SetUnknown(protowire.AppendString(tag, value))
	return m
}

// withField gives m an unknown field that holds an integer.
func withField[T proto.Message](m T, number protowire.Number) T {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), 1))
	return m
}

func method(name string) *apipb.Method { return &apipb.Method{Name: name} }

func api(methods ...*apipb.Method) *apipb.Api { return &apipb.Api{Methods: methods} }

func requireUpdate[T proto.Message](t *testing.T, old, v, want T) {
	t.Helper()
	codec := cacheproto.Codec[T]()
	prev, err := codec.Encode("k", old, nil)
	require.NoError(t, err)
	given := proto.Clone(v)
	data, err := codec.Encode("k", v, prev)
	require.NoError(t, err)
	got, err := codec.Decode("k", data)
	require.NoError(t, err)
	require.True(t, proto.Equal(want, got), "want %v\ngot  %v", want, got)
	require.True(t, proto.Equal(given, v), "Encode changed the caller's message")
}

func TestR4_UnknownFieldsSurvive(t *testing.T) {
	source := func(name string) *sourcecontextpb.SourceContext {
		return &sourcecontextpb.SourceContext{FileName: name}
	}
	a, b := newer(method("a"), "of a"), newer(method("b"), "of b")
	for name, tc := range map[string]struct{ old, v, want *apipb.Api }{
		"new message": {newer(&apipb.Api{Name: "1"}, "x"), &apipb.Api{Name: "2"}, newer(&apipb.Api{Name: "2"}, "x")},
		"not doubled": {newer(&apipb.Api{Name: "1"}, "x"), newer(&apipb.Api{}, "x"), newer(&apipb.Api{}, "x")},
		"own wins":    {newer(api(), "x"), newer(api(), "y"), newer(api(), "y")},
		"nested": {
			&apipb.Api{SourceContext: newer(source("1"), "x")},
			&apipb.Api{SourceContext: source("2")},
			&apipb.Api{SourceContext: newer(source("2"), "x")},
		},
		"holder removed": {&apipb.Api{SourceContext: newer(source("1"), "x")}, api(), api()},
		"elements moved": {api(a, b), api(method("c"), method("b"), method("a")), api(method("c"), b, a)},
		"element edited": {
			api(a, b),
			api(a, &apipb.Method{Name: "b", RequestTypeUrl: "u"}),
			api(a, newer(&apipb.Method{Name: "b", RequestTypeUrl: "u"}, "of b")),
		},
		"element replaced": {api(a, b), api(b, method("c")), api(b, method("c"))},
		"names swapped": {
			api(withField(method("a"), 1001), b),
			api(withField(method("b"), 1001), newer(method("a"), "of b")),
			api(withField(method("b"), 1001), newer(method("a"), "of b")),
		},
		"other wire type, kept":     {withField(api(), 1), &apipb.Api{Version: "v"}, withField(&apipb.Api{Version: "v"}, 1)},
		"other wire type, replaced": {withField(api(), 1), withField(&apipb.Api{Name: "n"}, 1), &apipb.Api{Name: "n"}},
		"unknown enum value":        {&apipb.Api{Syntax: 99}, &apipb.Api{Syntax: 1}, &apipb.Api{Syntax: 1}},
		"edited and moved": {
			api(a, b),
			api(newer(method("b2"), "of b"), method("c")),
			api(newer(method("b2"), "of b"), method("c")),
		},
	} {
		t.Run(name, func(t *testing.T) { requireUpdate(t, tc.old, tc.v, tc.want) })
	}
	t.Run("map value", func(t *testing.T) {
		type values = map[string]*structpb.Value
		number := structpb.NewNumberValue
		requireUpdate(t,
			&structpb.Struct{Fields: values{"a": newer(number(1), "x"), "gone": newer(number(1), "y")}},
			&structpb.Struct{Fields: values{"a": number(2), "new": number(3)}},
			&structpb.Struct{Fields: values{"a": newer(number(2), "x"), "new": number(3)}})
	})
}

func TestR11_NestedListsCostInProportionToTheirBytes(t *testing.T) {
	nest := func(depth int, leaf float64) *structpb.Value {
		v := structpb.NewNumberValue(leaf)
		for range depth {
			v = newer(structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{v}}), "x")
		}
		return v
	}
	allocatedPerByte := func(depth int) float64 {
		prev, err := proto.Marshal(nest(depth, 1))
		require.NoError(t, err)
		v := nest(depth, 2)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		data, err := cacheproto.Codec[*structpb.Value]().Encode("k", v, prev)
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		require.Len(t, data, len(prev))
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(len(prev))
	}
	require.Less(t, allocatedPerByte(1000), 2*allocatedPerByte(100))
}

func TestUnchangedMessageKeepsItsBytes(t *testing.T) {
	version, err := proto.Marshal(newer(&apipb.Api{Version: "v"}, "x"))
	require.NoError(t, err)
	name, err := proto.Marshal(&apipb.Api{Name: "n"})
	require.NoError(t, err)
	prev := slices.Concat(version, name) // not the order that Marshal writes

	data, err := cacheproto.Codec[*apipb.Api]().Encode("k", &apipb.Api{Name: "n", Version: "v"}, prev)
	require.NoError(t, err)
	require.Equal(t, prev, data)
}

func TestDeterministic(t *testing.T) {
	m := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := range 100 {
		m.Fields[strconv.Itoa(i)] = structpb.NewBoolValue(true)
	}
	codec := cacheproto.Codec[*structpb.Struct]()
	first, err := codec.Encode("k", m, nil)
	require.NoError(t, err)
	second, err := codec.Encode("k", proto.CloneOf(m), nil)
	require.NoError(t, err)
	require.Equal(t, first, second)
}

func TestZeroBytesAreAnEmptyMessage(t *testing.T) {
	m, err := cacheproto.Codec[*apipb.Api]().Decode("k", nil)
	require.NoError(t, err)
	require.True(t, proto.Equal(api(), m))
}

func TestBadInput(t *testing.T) {
	codec := cacheproto.Codec[*apipb.Api]()
	_, err := codec.Decode("k", []byte{0xff})
	require.ErrorIs(t, err, proto.Error)
	_, err = codec.Encode("k", nil, nil)
	require.ErrorContains(t, err, "nil message")
	_, err = codec.Encode("k", &apipb.Api{Name: "\xff"}, nil)
	require.ErrorContains(t, err, "UTF-8")

	data, err := codec.Encode("k", &apipb.Api{Name: "n"}, []byte{0xff})
	require.NoError(t, err, "a prev that does not decode can be overwritten")
	require.Equal(t, "\n\x01n", string(data))

	_, err = cacheproto.Codec[proto.Message]().Decode("k", nil)
	require.ErrorContains(t, err, "not a generated message type")
	_, err = cacheproto.Codec[*dynamicpb.Message]().Decode("k", nil)
	require.ErrorContains(t, err, "not a generated message type")
}
