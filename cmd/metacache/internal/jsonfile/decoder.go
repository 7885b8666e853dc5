package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errCutShort = errors.New("it is cut short")

// A decoder reads JSON in UTF-8 or UTF-16, and knows which line it has come to.
type decoder struct {
	*json.Decoder
	text     io.Reader
	newlines int64 // in all that has been read from text
}

func newDecoder(r io.Reader) *decoder {
	d := &decoder{text: transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator))}
	d.Decoder = json.NewDecoder(d)
	return d
}

// Read is for the json.Decoder. It gives that little at a time, which keeps line cheap.
func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.text.Read(p[:min(len(p), 1024)])
	d.newlines += int64(bytes.Count(p[:n], []byte{'\n'}))
	return n, err
}

// line returns the number of the line on which the next value starts.
func (d *decoder) line() int64 {
	d.More() // which skips white space
	var ahead lineCounter
	_, _ = io.Copy(&ahead, d.Buffered()) // neither can fail
	return d.newlines - int64(ahead) + 1
}

type lineCounter int64

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}

// at says on which line err arose, and puts the decoders' errors in the user's terms.
func at(line int64, err error) error {
	wrongType, isWrongType := errors.AsType[*json.UnmarshalTypeError](err)
	_, isSyntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errCutShort
	case errors.Is(err, encoding.ErrInvalidUTF8):
		err = errors.New("it is cut short inside a character, or was saved in an encoding other than UTF-8 or UTF-16")
	case isWrongType && wrongType.Field != "":
		err = fmt.Errorf("%q may not be a JSON %s", wrongType.Field, wrongType.Value)
	case isWrongType:
		err = fmt.Errorf("a JSON %s is out of place", wrongType.Value)
	case isSyntax:
		err = fmt.Errorf("it is cut short or is not JSON: %w", err)
	}
	return fmt.Errorf("line %d: %w", line, err)
}

// A number is an integer, as itself, as a string, or as jq spells a large one: 1.8e+15.
type number int64

func (n *number) UnmarshalJSON(b []byte) error {
	text := string(bytes.Trim(b, `"`))
	i, err := strconv.ParseInt(text, 10, 64)
	if err != nil && text != "null" {
		f, _, err := big.ParseFloat(text, 0, 64, big.ToNearestEven)
		if err != nil || !f.IsInt() {
			return fmt.Errorf("%.40s is not a whole number", b)
		}
		i, _ = f.Int64()
	}
	*n = number(i)
	return nil
}
