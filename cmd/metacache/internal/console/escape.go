package console

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape returns text with Go's escapes in place of whatever is not printable, but for line
// feeds and tabs. That takes in C0, C1 and bidi controls, and bytes that are not UTF-8.
func Escape(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r != '\n' && r != '\t' && (!unicode.IsPrint(r) || r == utf8.RuneError) {
			quoted := strconv.Quote(char)
			char = quoted[1 : len(quoted)-1]
		}
		b.WriteString(char)
		text = text[size:]
	}
	return b.String()
}

// Word returns s as it is, or in quotes if it could be misread or would not stay on one line.
func Word(s string) string {
	quoted := strconv.Quote(s)
	if s != "" && len(quoted) == len(s)+2 && !strings.Contains(s, " ") {
		return s
	}
	return quoted
}

// Excerpt shows at most width bytes of a value on one line, from about the offset at.
func Excerpt(value []byte, at, width int) string {
	start := max(min(at-width/4, len(value)-width), 0)
	for back := 0; back < utf8.UTFMax && start > 0 && !utf8.RuneStart(value[start]); back++ {
		start--
	}
	end := min(start+width, len(value))
	for on := 0; on < utf8.UTFMax && end < len(value) && !utf8.RuneStart(value[end]); on++ {
		end++
	}
	text := string(value[start:end])
	if text == "" || strings.TrimSpace(text) != text || strings.ContainsAny(text, "\n\t") || Escape(text) != text {
		text = strconv.Quote(text)
	}
	if start > 0 {
		text = "..." + text
	}
	if end < len(value) {
		text += "..."
	}
	return text
}
