package console

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNothingThatATerminalActsOnGetsThrough(t *testing.T) {
	const hostile, shown = "é\x1b[2J\r\x7f\u009b\x9b\u202e\u2066", `é\x1b[2J\r\x7f\u009b\x9b\u202e\u2066`
	assert.Equal(t, shown+"\n\t", Escape(hostile+"\n\t"))
	assert.Equal(t, `"`+shown+`\n"`, Word(hostile+"\n"))
	assert.Equal(t, `"`+shown+`"`, Excerpt([]byte(hostile), 0, 100))
	assert.Equal(t, "/a/é", Word("/a/é"))

	var stderr strings.Builder
	c := New(nil, &stderr)
	c.Notef("%s", hostile)
	require.NoError(t, c.Close())
	assert.Equal(t, "metacache: "+shown+"\n", stderr.String())
}

func TestAnExcerptShowsThePlaceInWholeCharacters(t *testing.T) {
	value := []byte(strings.Repeat("é", 20) + "X" + strings.Repeat("é", 20))
	assert.Equal(t, "...ééXéééé...", Excerpt(value, 40, 12))
	assert.Equal(t, `{"a":1}`, Excerpt([]byte(`{"a":1}`), 5, 12))
	assert.Equal(t, `""`, Excerpt(nil, 0, 12))
}

func TestProgressShowsOnlyOnATerminalAndMakesWayForResults(t *testing.T) {
	const line = "writing: 1 of 4 (25%)"
	for terminal, want := range map[bool]string{false: "result\n", true: "\r" + line + "\r" + strings.Repeat(" ", len(line)) + "\rresult\n"} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			c := newConsole(&screen, &screen, terminal, terminal)
			c.Phase("writing", 4)
			c.Advance(1)
			time.Sleep(redraw)
			synctest.Wait()
			_, _ = c.Out.WriteString("result\n")
			require.NoError(t, c.Out.Flush())
			require.NoError(t, c.Close())
			assert.Equal(t, want, screen.String())
		})
	}
}
