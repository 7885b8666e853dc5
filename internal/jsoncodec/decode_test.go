package jsoncodec

import (
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

type replica struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	Rack string `json:"rack,omitempty"`
}

type topic struct {
	Name     string             `json:"name"`
	Count    int                `json:"count,omitempty"`
	Ratio    float64            `json:"ratio,omitempty"`
	Leader   *replica           `json:"leader,omitempty"`
	Standby  replica            `json:"standby,omitzero"`
	Replicas []replica          `json:"replicas,omitempty"`
	Pair     [2]int             `json:"pair,omitzero"`
	ByName   map[string]replica `json:"byName,omitempty"`
	ByID     map[int]replica    `json:"byID,omitempty"`
	ByAddr   map[netip.Addr]int `json:"byAddr,omitempty"`
	Raw      json.RawMessage    `json:"raw,omitempty"`
	Extra    any                `json:"extra,omitempty"`
}

func inUTF16(s string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestDecodeAsEditorsSave(t *testing.T) {
	const text = `{"host":"é😀","port":1}`
	for name, data := range map[string]string{
		"plain":       text,
		"UTF-8 mark":  "\ufeff" + text,
		"UTF-16LE":    inUTF16(text+"\r\n", binary.LittleEndian),
		"UTF-16BE":    inUTF16(text, binary.BigEndian),
		"CRLF":        "{\r\n\t\"host\": \"é😀\",\r\n\t\"port\": 1\r\n}\r\n",
		"letter case": `{"HOST":"é😀","Port":1}`,
		"escapes":     `{"\u0068ost":"\u00e9\ud83d\ude00","port":1}`,
	} {
		t.Run(name, func(t *testing.T) {
			codec := New[replica]()
			got, err := codec.Decode("k", []byte(data))
			require.NoError(t, err)
			require.Equal(t, replica{Host: "é😀", Port: 1}, got)

			same, err := codec.Encode("k", got, []byte(data))
			require.NoError(t, err)
			require.Equal(t, data, string(same))
		})
	}
}

func TestDecodeErrors(t *testing.T) {
	for data, want := range map[string]string{
		"":                      "the value is empty",
		"\ufeff \r\n":           "the value is empty",
		"{}\n x":                "line 2, column 2: invalid character 'x' after top-level value",
		"{}{}":                  "line 1, column 3",
		"{}]":                   "line 1, column 3",
		`{"é":1,}`:              "line 1, column 8",
		`{"a":`:                 "unexpected end of JSON input",
		"{\n\"a\":\"caf\xe9\"}": "invalid UTF-8 at line 2, column 9: byte 0xe9",
		"{\x00}\x00":            "save the value as UTF-8",
		"\xff\xfe{\x00}":        "invalid JSON at line 1, column 2",
		"\ufeff\"caf\xe9\"":     "invalid UTF-8 at line 1, column 5: byte 0xe9",
		`{"host":1,"name":1}`:   "cannot unmarshal number into Go struct field",
	} {
		plain, err := New[replica]().Decode("k", []byte(data))
		require.ErrorContains(t, err, want, "%q", data)
		require.Zero(t, plain)
		_, err = New[topic]().Decode("k", []byte(data))
		require.ErrorContains(t, err, want, "%q", data)
	}
}

func TestLargeIntegersAreNotRounded(t *testing.T) {
	type inner struct{ Any map[string][]any }
	type outer struct {
		Next *outer
		inner
	}
	got, err := New[outer]().Decode("k", []byte(`{"Any":{"a":[9007199254740993]}}`))
	require.NoError(t, err)
	require.Equal(t, json.Number("9007199254740993"), got.Any["a"][0])
	require.False(t, New[[]replica]().useNumber)
}
