package main

import "slices"

const (
	unit = "./cache"
	race = "./race_test"
	sim  = "./race_test/sim"

	everyInterleaving = "TestEveryInterleaving"
)

// bugs has one or two for each rule in docs/design.md, and for each other promise.
// Each names the quickest tests that catch it every time.
var bugs = slices.Concat(readBugs, followerBugs, writeBugs, recipeBugs, storeBugs, postgresBugs)
