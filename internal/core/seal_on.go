//go:build race

package core

const seals = 1
