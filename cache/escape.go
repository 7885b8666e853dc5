package cache

import (
	"fmt"
	"net/url"
	"strings"
)

// emptySegment stands for the empty name. No other name ends in a bare %.
const emptySegment = "%"

// Escape turns any name into one non-empty key segment, so that a name chosen
// by a user cannot reach another's keys. [Unescape] reverses it. The mapping
// will never change.
//
// ASCII letters, digits, '-', '_' and '.' stay as they are, and any other byte
// becomes %XX in upper-case hexadecimal. The empty name becomes "%".
//
// So that the result is also safe as a file name, a dot at either end is
// escaped, as is the first letter of a Windows device name such as "nul" or
// "COM1.txt". Names that differ only in letter case still collide on a file
// system that ignores it, and the result may be three times as long as name.
func Escape(name string) string {
	if name == "" {
		return emptySegment
	}
	const hex = "0123456789ABCDEF"
	var b strings.Builder
	copied := 0
	for i := range len(name) {
		if mustEscape(name, i) {
			b.WriteString(name[copied:i])
			b.Write([]byte{'%', hex[name[i]>>4], hex[name[i]&0xf]})
			copied = i + 1
		}
	}
	if copied == 0 {
		return name
	}
	b.WriteString(name[copied:])
	return b.String()
}

// Unescape returns the name that [Escape] turned into segment. It rejects
// anything that Escape would not produce, so no two segments give one name.
func Unescape(segment string) (string, error) {
	if segment == emptySegment {
		return "", nil
	}
	name, err := url.PathUnescape(segment)
	if err != nil {
		return "", fmt.Errorf("cache: %q is not an escaped name: %w", segment, err)
	}
	if want := Escape(name); want != segment {
		return "", fmt.Errorf("cache: %q is not an escaped name: %q is written %q", segment, name, want)
	}
	return name, nil
}

func mustEscape(name string, i int) bool {
	switch c := name[i]; {
	case c == '.':
		return i == 0 || i == len(name)-1
	case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z':
		return i == 0 && isDeviceName(name)
	default:
		return c != '-' && c != '_' && (c < '0' || c > '9')
	}
}

// isDeviceName reports whether Windows reserves name, whatever its extension.
func isDeviceName(name string) bool {
	stem, _, _ := strings.Cut(name, ".")
	is := func(device string) bool { return strings.EqualFold(stem[:3], device) }
	switch len(stem) {
	case 3:
		return is("con") || is("prn") || is("aux") || is("nul")
	case 4:
		return (is("com") || is("lpt")) && '0' <= stem[3] && stem[3] <= '9'
	}
	return false
}
