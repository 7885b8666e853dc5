// Package figure carries a measured result from a test's output to the table that
// race_test/long prints. A figure is one line: "FIGURE check | result".
package figure

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// A Figure is a row of the table. A test reports one with t.Log(figure.New(...)).
type Figure struct{ Check, Result string }

// New formats a result as fmt.Sprintf does. Print an int with %v, which gives it
// commas between its thousands.
func New(check, format string, args ...any) Figure {
	shown := slices.Clone(args)
	for i, arg := range args {
		if n, ok := arg.(int); ok {
			shown[i] = withCommas(n)
		}
	}
	return Figure{check, fmt.Sprintf(format, shown...)}
}

// String returns the line that Find looks for.
func (f Figure) String() string { return "FIGURE " + f.Check + " | " + f.Result }

var line = regexp.MustCompile(`(?m)\bFIGURE (.+?) \| (.+)$`)

// Find returns the figures in a command's output, in order.
func Find(output string) (found []Figure) {
	for _, m := range line.FindAllStringSubmatch(output, -1) {
		found = append(found, Figure{m[1], m[2]})
	}
	return found
}

func withCommas(n int) string {
	s := strconv.Itoa(n)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
