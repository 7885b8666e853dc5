//go:build !unix

package main

const needsUnix = "the suites growth, continuity and restart need getrusage, which this system lacks"

func cpuTime() float64 { panic(needsUnix) }

func peakMemory() float64 { panic(needsUnix) }
