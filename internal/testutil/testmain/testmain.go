// Package testmain holds what the project's test binaries have in common. It links no store.
package testmain

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

// minParallel is how many parallel tests run at once, even on fewer cores: most of them
// wait for a server or a timeout. A test that sends etcd megabytes computes instead, and must
// not be parallel: under the race detector, its commit can outlast the store's timeout.
const minParallel = 8

// Run is the body of a TestMain. It runs the tests, calls each cleanup, and exits. The
// run fails if a goroutine is left, which checks P9 for every test.
func Run(m *testing.M, cleanups ...func()) {
	raiseParallel()
	code := m.Run()
	for _, cleanup := range append(cleanups, atExit.cleanups...) {
		cleanup()
	}
	if code != 0 {
		os.Exit(code)
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, "The tests passed, but:", err)
		os.Exit(1)
	}
	// With -race, os.Exit would sleep for a second, to let the goroutines that are left
	// show their races. None is left, and m.Run has failed if any race was seen.
	syscall.Exit(0)
}

var atExit struct {
	sync.Mutex
	cleanups []func()
}

// AtExit has [Run] call cleanup once the tests have ended. It is for what tests share.
func AtExit(cleanup func()) {
	atExit.Lock()
	defer atExit.Unlock()
	atExit.cleanups = append(atExit.cleanups, cleanup)
}

// raiseParallel applies minParallel, unless -parallel is given. Fuzzing only computes, and
// starts that many processes, so it keeps the default.
func raiseParallel() {
	flag.Parse()
	keep := runtime.GOMAXPROCS(0) >= minParallel
	flag.Visit(func(f *flag.Flag) { keep = keep || f.Name == "test.parallel" || f.Name == "test.fuzz" })
	if keep {
		return
	}
	if err := flag.Set("test.parallel", strconv.Itoa(minParallel)); err != nil {
		panic(err)
	}
}

// NeedServer skips the test if -short is set. Whatever starts a server calls it first.
func NeedServer(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no server")
	}
}
