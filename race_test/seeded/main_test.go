package main

import (
	"fmt"
	"go/parser"
	"go/token"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryBugHasOneMarkerAndEveryMarkerOneBug(t *testing.T) {
	markers, err := findMarkers("../..")
	require.NoError(t, err)
	var names []string
	for _, b := range bugs {
		names = append(names, b.name)
		if path, src, err := b.seed(markers); assert.NoError(t, err, b.name) {
			assert.NotEqual(t, markers[b.name].src, src, b.name)
			_, err := parser.ParseFile(token.NewFileSet(), path, src, parser.SkipObjectResolution)
			assert.NoError(t, err, b.name)
		}
	}
	assert.ElementsMatch(t, names, slices.Collect(maps.Keys(markers)), "list A has the bugs, and list B the markers")
}

func inFunc(body string) []byte {
	return []byte("package p\nfunc f() {\n" + strings.ReplaceAll(body, "@", markerPrefix) + "\n}\n")
}

func TestMutations(t *testing.T) {
	for _, tc := range []struct {
		mutate     mutation
		body, want string
	}{
		{drop, "if err := g(); err != nil { @x\nreturn\n}", "if false { if err := g(); err != nil { @x\nreturn\n} }"},
		{never, "if a := g(); a || b { @x\n}", "if a := g(); false && (a || b) { @x\n}"},
		{never, "if a {\n} else if b { @x\n}", "if a {\n} else if false && (b) { @x\n}"},
		{never, "for a { @x\n}", "for false && (a) { @x\n}"},
		{always, "switch {\ncase a: @x\ng()\n}", "switch {\ncase true || (a): @x\ng()\n}"},
		{instead("h()"), "g()\ng() @x", "g()\nh() @x"},
		{before("h()"), "go func() { g() }() @x", "h(); go func() { g() }() @x"},
	} {
		markers := map[string]marker{}
		require.NoError(t, addMarkers(markers, "p.go", inFunc(tc.body)))
		_, got, err := bug{name: "x", mutate: tc.mutate}.seed(markers)
		require.NoError(t, err)
		assert.Equal(t, string(inFunc(tc.want)), string(got))
	}
}

func TestMisplacedMarkersAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		"g() @x\ng() @x": `p.go:4:5: safeguard "x" is also at p.go:3:5`,
		"@x\ng()":        `p.go:3:1: no statement or case begins on the line of safeguard "x"`,
		"g() @x":         "p.go:3:5: the marked statement does not have one condition",
		`g("@x")`:        `no line ends with "` + markerPrefix + `x"`,
	} {
		markers := map[string]marker{}
		err := addMarkers(markers, "p.go", inFunc(body))
		if err == nil {
			_, _, err = bug{name: "x", mutate: never}.seed(markers)
		}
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
	for seed := range 300 {
		require.Equal(t, sample(seed), sample(seed))
		for _, name := range sample(seed) {
			seen[name] = true
		}
	}
	assert.Len(t, seen, len(bugs))
}
