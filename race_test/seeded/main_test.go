package main

import (
	"bytes"
	"fmt"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func TestEveryBugHasOneMarkerAndEveryMarkerOneBug(t *testing.T) {
	markers, err := findMarkers("../..")
	require.NoError(t, err)
	var names []string
	for _, b := range bugs {
		names = append(names, b.name)
	}
	require.ElementsMatch(t, names, slices.Collect(maps.Keys(markers)), "list A has the bugs, and list B the markers")

	files, err := seed(bugs, markers)
	require.NoError(t, err)
	for path, src := range files {
		_, err := parser.ParseFile(token.NewFileSet(), path, src, parser.SkipObjectResolution)
		assert.NoError(t, err)
	}
}

// A renamed test fails here, and not in some later commit whose sample takes its bug.
func TestEveryBugNamesATest(t *testing.T) {
	for _, b := range bugs {
		paths, err := filepath.Glob(filepath.Join("../..", b.pkg, "*_test.go"))
		require.NoError(t, err)
		prefix, _, _ := strings.Cut(b.run, "/")
		assert.True(t, slices.ContainsFunc(paths, func(path string) bool {
			src, err := os.ReadFile(path)
			require.NoError(t, err)
			return bytes.Contains(src, []byte("\nfunc "+prefix))
		}), "%s: no test in %s begins with %s", b.name, b.pkg, prefix)
	}
}

// inFunc returns a file with a function's body, in which @ begins a marker.
func inFunc(body string) string {
	return "package p\nfunc f() {\n" + strings.ReplaceAll(body, "@", markerPrefix) + "\n}\n"
}

// seedFunc seeds body with bugs named x and y, and writes X and Y for their switches.
func seedFunc(body string, mutations ...mutation) (string, error) {
	markers := map[string]marker{}
	if err := addMarkers(markers, "p.go", []byte(inFunc(body))); err != nil {
		return "", err
	}
	var bugs []bug
	for i, m := range mutations {
		bugs = append(bugs, bug{name: "xy"[i : i+1], mutate: m})
	}
	files, err := seed(bugs, markers)
	return strings.NewReplacer(`(seededBug == "x")`, "X", `(seededBug == "y")`, "Y").Replace(string(files["p.go"])), err
}

func TestMutations(t *testing.T) {
	for _, tc := range []struct {
		mutations  []mutation
		body, want string
	}{
		{[]mutation{drop}, "if g() { @x\nreturn\n}", "if X {  } else { if g() { @x\nreturn\n} }"},
		{[]mutation{never}, "if a := g(); a || b { @x\n}", "if a := g(); X && (false) || !X && (a || b) { @x\n}"},
		{[]mutation{never}, "if a {\n} else if b { @x\n}", "if a {\n} else if X && (false) || !X && (b) { @x\n}"},
		{[]mutation{when("b")}, "for a { @x\n}", "for X && (b) || !X && (a) { @x\n}"},
		{[]mutation{always}, "switch {\ncase a: @x\n}", "switch {\ncase X && (true) || !X && (a): @x\n}"},
		{[]mutation{instead("h()")}, "g()\ng() @x", "g()\nif X { h() } else { g() } @x"},
		{[]mutation{before("h()")}, "go func() { g() }() @x", "if X { h() }; go func() { g() }() @x"},
		{[]mutation{drop, drop}, "for { @y\ng() @x\n}", "if Y {  } else { for { @y\nif X {  } else { g() } @x\n} }"},
	} {
		got, err := seedFunc(tc.body, tc.mutations...)
		require.NoError(t, err)
		assert.Equal(t, inFunc(tc.want), got)
	}
}

func TestMisplacedMarkersAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		"g() @x\ng() @x": `p.go:4:5: safeguard "x" is also at p.go:3:5`,
		"@x\ng()":        `p.go:3:1: no statement or case begins on the line of safeguard "x"`,
		"g() @x":         "p.go:3:5: the marked statement does not have one condition",
		`g("@x")`:        `no line ends with "` + markerPrefix + `x"`,
	} {
		_, err := seedFunc(body, never)
		assert.EqualError(t, err, want)
	}
}

func TestSamplesFollowTheirSeedAndReachEveryBug(t *testing.T) {
	sample := func(seed int) (names []string) {
		chosen, err := choose(nil, 3, fmt.Sprint(seed))
		require.NoError(t, err)
		require.Len(t, chosen, 3)
		for _, b := range chosen {
			names = append(names, b.name)
		}
		return names
	}
	seen := map[string]bool{}
	for seed := 0; len(seen) < len(bugs) && seed < 10*len(bugs); seed++ {
		require.Equal(t, sample(seed), sample(seed))
		for _, name := range sample(seed) {
			seen[name] = true
		}
	}
	assert.Len(t, seen, len(bugs))
}
