package jsoncodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const whitespace = " \t\r\n"

// toUTF8 returns a copy of data, as valid UTF-8 with no byte-order mark.
func toUTF8(data []byte) ([]byte, error) {
	if utf8.Valid(data) && !bytes.HasPrefix(data, []byte("\ufeff")) {
		return bytes.Clone(data), nil
	}
	// Nop leaves invalid UTF-8 as it is, where a UTF-8 decoder would replace it.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if utf8.Valid(text) {
		return text, nil
	}
	for i := 0; ; {
		r, size := utf8.DecodeRune(text[i:])
		if r == utf8.RuneError && size == 1 {
			return nil, fmt.Errorf("invalid UTF-8 at %s: byte %#x; save the value as UTF-8", after(text[:i]), text[i])
		}
		i += size
	}
}

// explain adds a position to a syntax error in text. Other errors name a field
// instead: their offsets may count from the start of some nested value.
func explain(text []byte, err error) error {
	if len(bytes.Trim(text, whitespace)) == 0 {
		return errors.New("invalid JSON: the value is empty")
	}
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok || json.Valid(text) {
		return err
	}
	at := min(max(int(syntax.Offset)-1, 0), len(text)-1)
	if text[at] == 0 {
		return fmt.Errorf("invalid JSON at %s: %w; save the value as UTF-8", after(text[:at]), err)
	}
	return fmt.Errorf("invalid JSON at %s: %w", after(text[:at]), err)
}

// after names the position that follows text, as an editor would show it.
func after(text []byte) string {
	line := 1 + bytes.Count(text, []byte("\n"))
	column := 1 + utf8.RuneCount(text[bytes.LastIndexByte(text, '\n')+1:])
	return fmt.Sprintf("line %d, column %d", line, column)
}
