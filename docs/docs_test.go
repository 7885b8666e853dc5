// Package docs_test checks the manual: its code compiles, and its links lead somewhere.
package docs_test

import (
	"fmt"
	"go/build"
	"go/format"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/assert/yaml"
	"github.com/stretchr/testify/require"
)

var (
	fence    = regexp.MustCompile("^[ \t>]*(```+|~~~+)(.*)")
	indented = regexp.MustCompile(`^(    |\t)\s*\S`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)`)
	link     = regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]*))?\)`)
	// notInAnchor is what GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

// A block is a page's block of code. One that is only indented has no language.
type block struct{ language, code string }

// split returns the blocks of code in a page, and the text around them.
func split(page string) (blocks []block, prose string) {
	var open, previous string // the fence of the block being read, and the line before
	for line := range strings.Lines(strings.ReplaceAll(page, "\r\n", "\n")) {
		switch m := fence.FindStringSubmatch(line); {
		case open == "" && m != nil:
			open, blocks = m[1], append(blocks, block{language: m[2]})
		case m != nil && strings.HasPrefix(m[1], open):
			open = ""
		case open != "":
			blocks[len(blocks)-1].code += line
		case strings.TrimSpace(previous) == "" && indented.MatchString(line):
			blocks = append(blocks, block{code: line})
		default:
			prose += line
		}
		previous = line
	}
	return blocks, prose
}

// files returns the text of the repository's files whose names end in suffix.
func files(t *testing.T, suffix string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir("..", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	}))
	return texts
}

// tokens spells code so that its layout makes no difference, and so that it
// matches no text inside a comment or a string.
func tokens(code string) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(code)), []byte(code), nil, scanner.ScanComments)
	var out strings.Builder
	for _, tok, text := s.Scan(); tok != token.EOF; _, tok, text = s.Scan() {
		fmt.Fprintf(&out, "\n%v %q", tok, text)
	}
	return out.String()
}

// testedCode returns the tokens of the tests that a plain "go test" compiles on Linux.
func testedCode(t *testing.T) string {
	linux := build.Default
	linux.GOOS = "linux"
	ignored := regexp.MustCompile(`/(testdata/|[._])`)
	var tested strings.Builder
	for path, code := range files(t, "_test.go") {
		if must(linux.MatchFile(filepath.Split(path))) && !ignored.MatchString(filepath.ToSlash(path)) {
			tested.WriteString(tokens(code))
		}
	}
	return tested.String()
}

// A block of Go is either a whole program, or lines from a test, which the
// compiler has checked already. Every block names its language, so that none is overlooked.
// The tests of store/postgres run the SQL, and those of the command read the JSON.
func TestCodeInTheManualCompiles(t *testing.T) {
	tested, programs := testedCode(t), 0
	for path, page := range files(t, ".md") {
		blocks, _ := split(page)
		for _, b := range blocks {
			switch {
			case b.language == "sh":
				out, err := exec.Command("sh", "-n", "-c", b.code).CombinedOutput() // parses, but does not run
				assert.NoError(t, err, "%s: %s", path, out)
			case b.language == "yaml":
				assert.NoError(t, yaml.Unmarshal([]byte(b.code), new(struct{})), path)
			case b.language != "go":
				assert.Contains(t, []string{"sql", "json", "text"}, b.language, "%s has a block of no known language:\n%s", path, b.code)
			case strings.HasPrefix(b.code, "package "):
				programs++
				source := filepath.Join(t.TempDir(), "main.go")
				require.NoError(t, os.WriteFile(source, []byte(b.code), 0o600))
				out, err := exec.Command("go", "list", "-export", source).CombinedOutput() // compiles, but does not link
				assert.NoError(t, err, "%s: %s", path, out)
			default:
				_, err := format.Source([]byte(b.code))
				assert.NoError(t, err, "%s has code that is not whole statements or declarations:\n%s", path, b.code)
				assert.True(t, strings.Contains(tested, tokens(b.code)), "%s has code that is in no test:\n%s", path, b.code)
			}
		}
	}
	require.NotZero(t, programs, "the README has one")
}

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	pages := files(t, ".md")
	for path, page := range pages {
		_, prose := split(page)
		for _, m := range link.FindAllStringSubmatch(prose, -1) {
			target, anchor := path, m[2]
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			if strings.ContainsAny(m[1], "./") { // and so is not a generic call
				assert.NoError(t, err, path)
			}
			if anchor != "" {
				assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", path, target)
			}
		}
	}
}

// anchors returns the anchors of a page's headings.
func anchors(page string) (all []string) {
	_, prose := split(page)
	for _, m := range heading.FindAllStringSubmatch(prose, -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}
