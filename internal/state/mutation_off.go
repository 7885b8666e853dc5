//go:build !race

package state

const mutationChecks = 0
