package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryBugStillFitsTheSource(t *testing.T) {
	for _, b := range bugs {
		_, err := b.seed("../..")
		assert.NoError(t, err, b.name)
	}
}
