//go:build !race

package core

const mutationChecks = 0
