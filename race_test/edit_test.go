package race_test

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheproto"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// An upstream reads a list of nodes into a map, and writes it sorted by host.
type upstream struct{ weights map[string]int }

type upstreamNode struct {
	Host   string `json:"host"`
	Weight int    `json:"weight"`
}

func (u upstream) MarshalJSON() ([]byte, error) {
	var nodes []upstreamNode
	for _, host := range slices.Sorted(maps.Keys(u.weights)) {
		nodes = append(nodes, upstreamNode{host, u.weights[host]})
	}
	return json.Marshal(map[string][]upstreamNode{"nodes": nodes})
}

func (u *upstream) UnmarshalJSON(data []byte) error {
	var stored struct{ Nodes []upstreamNode }
	err := json.Unmarshal(data, &stored)
	u.weights = map[string]int{}
	for _, n := range stored.Nodes {
		u.weights[n.Host] = n.Weight
	}
	return err
}

func weighWest(u upstream) (upstream, error) {
	u.weights["w"] = 9
	return u, nil
}

func TestR8_ASortingMarshalerLeavesUnknownFieldsWithTheirElement(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/u", `{"nodes":[{"host":"w","weight":5,"lane":"live"},{"host":"e","weight":1,"lane":"spare"}]}`)
		_, m := openMap(t, b.Store, cache.JSON[upstream]())
		must(m.Update(deadline(t), "u", weighWest))
		require.JSONEq(t, `{"nodes":[{"host":"e","weight":1,"lane":"spare"},{"host":"w","weight":9,"lane":"live"}]}`,
			string(b.Dump("/b/")["/b/u"].Value))
	})
}

func TestR8_AnEditThatCannotPlaceUnknownFieldsWritesNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		// The type folds the two nodes into one, which cannot have both lanes.
		b.Put("/b/u", `{"nodes":[{"host":"w","weight":5,"lane":"live"},{"host":"w","weight":5,"lane":"spare"}]}`)
		before := b.Dump("/b/")
		ctx := deadline(t)
		_, m := openMap(t, b.Store, cache.JSON[upstream]())
		_, err := m.Update(ctx, "u", weighWest)
		require.ErrorContains(t, err, "$.nodes[0].lane")
		require.NotErrorIs(t, err, cache.ErrUnknownOutcome)
		require.Equal(t, before, b.Dump("/b/"))
		require.Equal(t, 5, must(m.Get(ctx, "u")).Value().weights["w"])

		must(m.Put(ctx, "u", upstream{map[string]int{"w": 9}}))
		require.JSONEq(t, `{"nodes":[{"host":"w","weight":9}]}`, string(b.Dump("/b/")["/b/u"].Value))
	})
}

func TestR9_AnEmptiedStructKeepsItsUnknownFields(t *testing.T) {
	t.Parallel()
	type limits struct {
		Quota int `json:"quota"`
	}
	type policy struct {
		Limits   limits  `json:"limits,omitzero"`
		Override *limits `json:"override,omitzero"`
	}
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/p", `{"limits":{"quota":5,"burst":9},"override":{"quota":6,"burst":8}}`)
		_, m := openMap(t, b.Store, cache.JSON[policy]())
		must(m.Update(deadline(t), "p", func(policy) (policy, error) { return policy{}, nil }))
		require.JSONEq(t, `{"limits":{"quota":0,"burst":9}}`, string(b.Dump("/b/")["/b/p"].Value))
	})
}

// newerStruct returns an empty Struct of a newer program, whose Value has one more
// case in its oneof, and one more field beside it.
func newerStruct() *dynamicpb.Message {
	file := protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto)
	text := descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum()
	value := file.GetMessageType()[1]
	value.Field = append(value.Field,
		&descriptorpb.FieldDescriptorProto{Name: new("link"), Number: new(int32(7)), Type: text, OneofIndex: new(int32(0))},
		&descriptorpb.FieldDescriptorProto{Name: new("note"), Number: new(int32(8)), Type: text})
	return dynamicpb.NewMessage(must(protodesc.NewFile(file, nil)).Messages().ByName("Struct"))
}

func TestR10_TheCallersOneofCaseWins(t *testing.T) {
	t.Parallel()
	const (
		stored = `fields {key: "new" value {link: "l" note: "1"}}
			fields {key: "changed" value {link: "l" note: "2"}}
			fields {key: "list" value {list_value {values {link: "l" note: "3"} values {link: "kept"} values {link: "l" note: "4"}}}}`
		edited = `fields {key: "new" value {bool_value: true}}
			fields {key: "changed" value {bool_value: true note: "2"}}
			fields {key: "list" value {list_value {values {bool_value: true} values {link: "kept"} values {bool_value: true note: "4"}}}}`
	)
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, newer := deadline(t), newerStruct()
		require.NoError(t, prototext.Unmarshal([]byte(stored), newer))
		b.Put("/b/s", string(must(proto.Marshal(newer))))
		requireNewerSees := func(text string) {
			want, got := newer.New().Interface(), newer.New().Interface()
			require.NoError(t, prototext.Unmarshal([]byte(text), want))
			require.NoError(t, proto.Unmarshal(b.Dump("/b/")["/b/s"].Value, got))
			require.True(t, proto.Equal(want, got), "want %v\ngot  %v", want, got)
		}

		_, m := openMap(t, b.Store, cacheproto.Codec[*structpb.Struct]())
		must(m.Update(ctx, "s", func(s *structpb.Struct) (*structpb.Struct, error) {
			s.Fields["new"] = structpb.NewBoolValue(true)
			s.Fields["changed"].Kind = &structpb.Value_BoolValue{BoolValue: true}
			s.Fields["list"].GetListValue().Values[0] = structpb.NewBoolValue(true)
			s.Fields["list"].GetListValue().Values[2].Kind = &structpb.Value_BoolValue{BoolValue: true}
			return s, nil
		}))
		requireNewerSees(edited)

		// An edit elsewhere does not bring the old case back.
		must(m.Update(ctx, "s", func(s *structpb.Struct) (*structpb.Struct, error) {
			s.Fields["more"] = structpb.NewStringValue("m")
			return s, nil
		}))
		requireNewerSees(edited + `fields {key: "more" value {string_value: "m"}}`)

		// Nor does clearing the oneof of a message that was replaced.
		must(m.Update(ctx, "s", func(s *structpb.Struct) (*structpb.Struct, error) {
			s.Fields["new"].Kind = nil
			s.Fields["list"].GetListValue().Values[0] = &structpb.Value{}
			s.Fields["changed"] = structpb.NewNumberValue(1)
			delete(s.Fields, "more")
			return s, nil
		}))
		requireNewerSees(`fields {key: "new" value {}}
			fields {key: "changed" value {number_value: 1 note: "2"}}
			fields {key: "list" value {list_value {values {} values {link: "kept"} values {bool_value: true note: "4"}}}}`)
	})
}
