package jsoncodec

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

const whitespace = " \t\r\n"

// toUTF8 returns data as valid UTF-8 with no byte-order mark.
func toUTF8(data []byte) ([]byte, error) {
	if rest, ok := bytes.CutPrefix(data, []byte("\xff\xfe")); ok {
		return fromUTF16(rest, binary.LittleEndian)
	}
	if rest, ok := bytes.CutPrefix(data, []byte("\xfe\xff")); ok {
		return fromUTF16(rest, binary.BigEndian)
	}
	text := bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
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

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	text := make([]byte, 0, len(data)/2)
	for len(data) >= 2 {
		r := rune(order.Uint16(data))
		data = data[2:]
		if utf16.IsSurrogate(r) {
			var low rune
			if len(data) >= 2 {
				low, data = rune(order.Uint16(data)), data[2:]
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return nil, fmt.Errorf("invalid UTF-16 at %s: unpaired surrogate", after(text))
			}
		}
		text = utf8.AppendRune(text, r)
	}
	if len(data) != 0 {
		return nil, fmt.Errorf("invalid UTF-16 at %s: odd number of bytes", after(text))
	}
	return text, nil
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
