package cache_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

// Stored keys depend on these pairs. Add to them, but never change one.
var escapeGolden = map[string]string{
	"orders-v1.2_x": "orders-v1.2_x",
	"Orders":        "Orders",
	"-":             "-",
	"a..b":          "a..b",
	"":              "%",
	"%":             "%25",
	"%2F":           "%252F",
	"/":             "%2F",
	"../t1/p0":      "%2E.%2Ft1%2Fp0",
	".":             "%2E",
	"..":            "%2E%2E",
	"...":           "%2E.%2E",
	".hidden":       "%2Ehidden",
	"end.":          "end%2E",
	" a b ":         "%20a%20b%20",
	"a+b~c@d":       "a%2Bb%7Ec%40d",
	`\:*?"<>|`:      "%5C%3A%2A%3F%22%3C%3E%7C",
	"\x00\n\x7f":    "%00%0A%7F",
	"caf\u00e9":     "caf%C3%A9",
	"cafe\u0301":    "cafe%CC%81",
	"注文":            "%E6%B3%A8%E6%96%87",
	"\xff\xc3":      "%FF%C3",
	"con":           "%63on",
	"PRN":           "%50RN",
	"Aux":           "%41ux",
	"nul.tar.gz":    "%6Eul.tar.gz",
	"COM1":          "%43OM1",
	"lpt0.txt":      "%6Cpt0.txt",
	"console":       "console",
	"com":           "com",
	"com10":         "com10",
	"com.example":   "com.example",
}

func TestEscapeGolden(t *testing.T) {
	for name, segment := range escapeGolden {
		require.Equal(t, segment, cache.Escape(name))
		got, err := cache.Unescape(segment)
		require.NoError(t, err)
		require.Equal(t, name, got)
	}
}

func TestUnescapeRejectsOtherSpellings(t *testing.T) {
	for _, segment := range []string{"", ".", "..", "a/b", "a b", "a+b", "é", "a%", "%%", "%2", "%GG", "%2f", "%61", "a%2Eb", "nul"} {
		_, err := cache.Unescape(segment)
		require.ErrorContains(t, err, "is not an escaped name", "%q", segment)
	}
}

func FuzzEscape(f *testing.F) {
	for name, segment := range escapeGolden {
		f.Add(name)
		f.Add(segment)
	}
	f.Fuzz(func(t *testing.T, s string) {
		segment := cache.Escape(s)
		require.Regexp(t, `^[\w%-]([\w%.-]*[\w%-])?$`, segment)
		require.True(t, filepath.IsLocal(segment), segment)
		name, err := cache.Unescape(segment)
		require.NoError(t, err)
		require.Equal(t, s, name)

		if name, err := cache.Unescape(s); err == nil {
			require.Equal(t, s, cache.Escape(name))
		}
	})
}
