package cacheproto

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// fillsOneof reports whether m sets a oneof in which old has no known case. Any of
// old's unknown fields may then be the case that the caller is replacing.
func fillsOneof(old, m protoreflect.Message) bool {
	oneofs := m.Descriptor().Oneofs()
	for i := range oneofs.Len() {
		if od := oneofs.Get(i); !od.IsSynthetic() && old.WhichOneof(od) == nil && m.WhichOneof(od) != nil {
			return true
		}
	}
	return false
}

// oneofsLast appends the message in data to out, with the cases of its oneofs
// after its other fields, at every depth. Of several cases a reader takes the
// last, and proto.Marshal writes unknown fields last, so a case that this program
// lacks would beat the one that it set. No length changes.
func oneofsLast(out, data []byte, md protoreflect.MessageDescriptor) []byte {
	type wireField struct {
		fd  protoreflect.FieldDescriptor
		raw []byte
	}
	var cases []wireField
	rest := data
	for number, raw := range fields(data) {
		rest = rest[len(raw):]
		// A map entry has no oneof, but is a message like any other.
		if fd := fieldByNumber(md, number); fd != nil && fd.ContainingOneof() != nil && !fd.ContainingOneof().IsSynthetic() {
			cases = append(cases, wireField{fd, raw})
		} else {
			out = appendField(out, raw, fd)
		}
	}
	for _, c := range cases {
		out = appendField(out, c.raw, c.fd)
	}
	return append(out, rest...) // unknown bytes that the caller set and that do not parse
}

func appendField(out, raw []byte, fd protoreflect.FieldDescriptor) []byte {
	if fd == nil || fd.Message() == nil {
		return append(out, raw...)
	}
	number, wireType, start := protowire.ConsumeTag(raw)
	end := len(raw)
	switch {
	case wireType == protowire.BytesType && fd.Kind() == protoreflect.MessageKind:
		_, size := protowire.ConsumeVarint(raw[start:])
		start += size
	case wireType == protowire.StartGroupType && fd.Kind() == protoreflect.GroupKind:
		end -= protowire.SizeTag(number)
	default:
		return append(out, raw...)
	}
	out = oneofsLast(append(out, raw[:start]...), raw[start:end], fd.Message())
	return append(out, raw[end:]...)
}

// fieldByNumber returns the field or registered extension of md, or nil.
func fieldByNumber(md protoreflect.MessageDescriptor, number protowire.Number) protoreflect.FieldDescriptor {
	if !md.ExtensionRanges().Has(number) {
		return md.Fields().ByNumber(number)
	}
	if xt, err := protoregistry.GlobalTypes.FindExtensionByNumber(md.FullName(), number); err == nil {
		return xt.TypeDescriptor()
	}
	return nil
}
