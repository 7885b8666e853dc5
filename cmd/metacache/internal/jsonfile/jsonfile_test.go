package jsonfile

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utf16 "golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

var update = flag.Bool("update", false, "rewrite the golden export")

func entry(key, value string, modified store.Revision, lease store.LeaseID) snapshot.Entry {
	return snapshot.Entry{KeyValue: store.KeyValue{Key: key, Value: []byte(value), Created: 2, Modified: modified, Lease: lease}}
}

var (
	sampleInfo = snapshot.Info{
		Origin: snapshot.FromCheckpoint, Revision: 1<<53 + 3, Oldest: 5, Newest: snapshot.Prefix("/app/"),
		Cover: snapshot.Cover{{Key: "/app/", Prefix: true}, {Key: "\xff"}},
	}
	sample = []snapshot.Entry{
		entry("/app/binary", "\x00\x01\xff", 3, 0),
		entry("/app/controls\x1b", "a\r\n\t\u009b\u202e\U000e0001", 1<<53+1, 0),
		entry("/app/empty", "", 1_800_000_000_000_000, 0),
		{KeyValue: store.KeyValue{Key: "/app/filtered", Value: []byte{}}, NameOnly: true},
		entry("/app/leader", `{"name":"café <1>"}`, 4, -2),
		entry("\xff", "v", 5, 0),
	}
)

func write(t require.TestingT, info snapshot.Info, entries []snapshot.Entry) string {
	var b strings.Builder
	_, err := Write(&b, snapshot.Snapshot{Info: info, Entries: func(yield func(snapshot.Entry, error) bool) {
		for _, e := range entries {
			yield(e, nil)
		}
	}})
	require.NoError(t, err)
	return b.String()
}

func read(text string) (info snapshot.Info, entries []snapshot.Entry, err error) {
	info, err = Read(strings.NewReader(text), func(e snapshot.Entry, _ int64) error {
		entries = append(entries, e)
		return nil
	})
	return info, entries, err
}

func golden(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestFormat1IsUnchanged(t *testing.T) {
	text := write(t, sampleInfo, sample)
	if *update {
		require.NoError(t, os.WriteFile("testdata/format1.jsonl", []byte(text), 0o600))
	}
	assert.Equal(t, golden(t, "format1.jsonl"), text)
}

// throughFloats does what jq -S . does: it sorts the fields, indents, and holds numbers as floats.
func throughFloats(t *testing.T, text string) string {
	var out bytes.Buffer
	in, encoder := json.NewDecoder(strings.NewReader(text)), json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	for in.More() {
		var object map[string]any
		require.NoError(t, in.Decode(&object))
		require.NoError(t, encoder.Encode(object))
	}
	return strings.ReplaceAll(out.String(), "1800000000000000", "1.8e+15")
}

func TestTheManualsExportIsRead(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/command.md")
	require.NoError(t, err)
	_, text, _ := strings.Cut(string(page), "```json")
	text, _, _ = strings.Cut(text, "```")
	_, entries, err := read(strings.TrimSpace(text))
	require.NoError(t, err)
	require.Equal(t, []snapshot.Entry{entry("/app/a", `héllo {"x":1}`, 2, 0)}, entries)
}

func TestAnExportReadsTheSameHoweverItWasSaved(t *testing.T) {
	text := golden(t, "format1.jsonl")
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	powerShell, err := utf16.UTF16(utf16.LittleEndian, utf16.UseBOM).NewEncoder().String(crlf)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"as it was": text, "CRLF": crlf, "BOM": "\ufeff" + text, "UTF-16": powerShell, "no last line end": strings.TrimSpace(text),
		"blank lines": "\n" + strings.ReplaceAll(text, "\n", "\n \n"), "jq": throughFloats(t, text),
	} {
		info, entries, err := read(saved)
		require.NoError(t, err, name)
		assert.Equal(t, sampleInfo, info, name)
		assert.Equal(t, sample, entries, name)
	}
}

func TestAnyBytesAreKeptAndOnlyPrintableOnesWritten(t *testing.T) {
	some := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		want := []snapshot.Entry{entry("k"+some.Draw(t, "key"), some.Draw(t, "value"), 2, 0)}
		text := write(t, snapshot.Info{Revision: 2, Cover: snapshot.Prefix("")}, want)
		require.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }))
		_, got, err := read(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestAFileThatIsCutAnywhereIsRefused(t *testing.T) {
	for _, name := range []string{"format1.jsonl", "etcdctl.json"} {
		text := strings.TrimSpace(golden(t, name))
		for n := 1; n < len(text); n++ {
			_, _, err := read(text[:n])
			require.ErrorContains(t, err, "cut short", text[:n])
		}
	}
}

func TestAnEditIsRefusedByItsLineUntilItIsConfirmed(t *testing.T) {
	text := golden(t, "format1.jsonl")
	lines := strings.SplitAfter(text, "\n")
	for want, edited := range map[string]string{
		"line 1: the export has format 2":            strings.Replace(text, `export":1`, `export":2`, 1),
		`line 6: "/app/leader" or its value is not`:  strings.Replace(text, "café", "cafÃ©", 1),
		"line 6: it is cut short inside a character": strings.Replace(text, "café", "caf\xe9", 1),
		`line 4: "/app/empty" needs exactly one of`:  strings.Replace(text, `"value":""`, `"vaule":""`, 1),
		`line 4: "value" may not be a JSON number`:   strings.Replace(text, `"value":""`, `"value":1`, 1),
		`line 7: 6 keys were exported, and 5 are`:    strings.Replace(text, lines[2], "", 1),
		`line 3: "/other" is outside`:                strings.Replace(text, lines[2], `{"key":"/other","value":""}`, 1),
		`line 1: the "origin" is`:                    strings.Replace(text, "checkpoint", "Checkpoint", 1),
		"line 9: there is more after the end":        text + text,
		"it is not a checkpoint, an export":          strings.Replace(text, lines[0], "", 1),
	} {
		_, _, err := read(edited)
		assert.ErrorContains(t, err, want)
	}
	_, entries, err := read(strings.Replace(text, lines[2], `{"key":"/app/mine","value":"x"}`, 1))
	require.NoError(t, err)
	assert.Equal(t, "x", string(entries[1].Value))
}

func TestEtcdctlOutput(t *testing.T) {
	text := golden(t, "etcdctl.json")
	for _, saved := range []string{text, throughFloats(t, text)} {
		info, entries, err := read(saved)
		require.NoError(t, err)
		assert.Equal(t, snapshot.Info{Origin: snapshot.FromEtcdctl, Revision: 5, Cover: snapshot.Prefix("/app/"), Guessed: true}, info)
		require.Len(t, entries, 3)
		assert.Equal(t, entry("/app/a/x", "1", 3, 0), entries[0])
		assert.True(t, entries[2].OnSession())
	}
	_, entries, err := read(`{"header":{"revision":1}}`)
	require.NoError(t, err)
	assert.Empty(t, entries)
	for want, partial := range map[string]string{
		"--limit":          strings.Replace(text, `"count":3`, `"more":true,"count":9`, 1),
		"--keys-only":      strings.NewReplacer(`,"value":"MQ=="`, "", `,"value":"Mg=="`, "").Replace(text),
		"--count-only":     `{"header":{"revision":5},"count":3}`,
		"not a checkpoint": `{"header":{"revision":5},"deleted":3}`,
	} {
		_, _, err := read(partial)
		assert.ErrorContains(t, err, want)
	}
}
