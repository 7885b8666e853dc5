//go:build unix

package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
)

func rusage() (u syscall.Rusage) {
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return u
}

// cpuTime returns the seconds that this process has run, in user and system mode.
func cpuTime() float64 {
	u := rusage()
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()).Seconds()
}

// peakMemory returns the most bytes that this process has had resident.
func peakMemory() float64 {
	switch runtime.GOOS {
	case "linux": // where a child's Maxrss starts at its parent's
		var kib float64
		_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmHWM:")
		must(fmt.Sscan(rest, &kib))
		return 1024 * kib
	case "darwin":
		return float64(rusage().Maxrss)
	}
	return 1024 * float64(rusage().Maxrss)
}
