// Package docs_test checks the manual: its code compiles, and its links lead somewhere.
package docs_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	link    = regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
)

// files returns the text of the repository's files whose names end in suffix.
func files(t *testing.T, suffix string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir("..", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	return texts
}

// A block of Go is either a whole program, or lines from a test, which the
// compiler has checked already.
func TestCodeInTheManualCompiles(t *testing.T) {
	words := func(code string) string { return " " + strings.Join(strings.Fields(code), " ") + " " }
	var tested strings.Builder
	for _, code := range files(t, "_test.go") {
		tested.WriteString(words(code))
	}
	programs := 0
	for path, page := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			code := block[1]
			if !strings.HasPrefix(code, "package ") {
				assert.True(t, strings.Contains(tested.String(), words(code)), "%s has code that is in no test:\n%s", path, code)
				continue
			}
			programs++
			source := filepath.Join(t.TempDir(), "main.go")
			require.NoError(t, os.WriteFile(source, []byte(code), 0o600))
			out, err := exec.Command("go", "list", "-export", source).CombinedOutput() // compiles, but does not link
			assert.NoError(t, err, "%s: %s", path, out)
		}
	}
	require.NotZero(t, programs, "the README has one")
}

func TestLinksLeadToFiles(t *testing.T) {
	for path, page := range files(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			if strings.ContainsAny(m[1], "./") && !strings.Contains(m[1], " ") { // and so is not a generic call
				_, err := os.Stat(filepath.Join(filepath.Dir(path), m[1]))
				assert.NoError(t, err, path)
			}
		}
	}
}
