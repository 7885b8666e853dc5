package testbed

import "os"

// Full reports whether METACACHE_FULL asks for the tests' full sizes. Call it, or
// Size, in the test function itself: that is how race_test/long finds the test.
func Full() bool { return os.Getenv("METACACHE_FULL") != "" }

// Size returns the size that a test is to run at. See Full.
func Size(small, full int) int {
	if Full() {
		return full
	}
	return small
}
