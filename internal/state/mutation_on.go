//go:build race

package state

const mutationChecks = 1
