package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

// A unit writes figures in a way that suits their size, which it is given.
type unit func(size float64) (factor float64, suffix string)

func plain(suffix string) unit { return func(float64) (float64, string) { return 1, suffix } }

var (
	times   = plain("×")
	percent = plain("%")
	points  = plain(" points")
)

func perSecond(size float64) (float64, string) {
	switch {
	case size >= 1e6:
		return 1e-6, " M/s"
	case size >= 1e3:
		return 1e-3, " k/s"
	}
	return 1, "/s"
}

func seconds(size float64) (float64, string) {
	switch {
	case size >= 1:
		return 1, " s"
	case size >= 1e-3:
		return 1e3, " ms"
	}
	return 1e6, " µs"
}

func inBytes(size float64) (float64, string) {
	if size >= 1<<20 {
		return 1.0 / (1 << 20), " MiB"
	}
	return 1.0 / (1 << 10), " KiB"
}

// digits writes v with three significant digits, and at most two decimals.
func digits(v float64) string {
	decimals := 0
	for limit := 100.0; math.Abs(v) < limit && decimals < 2 && v != 0; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func (u unit) one(v float64) string {
	factor, suffix := u(v)
	return digits(v*factor) + suffix
}

// exact writes v without rounding it.
func (u unit) exact(v float64) string {
	factor, suffix := u(v)
	return fmt.Sprintf("%g%s", v*factor, suffix)
}

// spread writes the median of s and, if they differ, its quartiles.
func (u unit) spread(s series) string {
	if len(s) == 0 {
		return ""
	}
	factor, _ := u(s.median())
	low, high := digits(s.quantile(0.25)*factor), digits(s.quantile(0.75)*factor)
	if low == high {
		return u.one(s.median())
	}
	return fmt.Sprintf("%s (%s to %s)", u.one(s.median()), low, high)
}

// A verdict is a result and how it compares with its target, if it has one.
type verdict struct{ result, target string }

func atLeast(s series, u unit, target float64) verdict {
	return judge(u.spread(s), "≥ "+u.exact(target), s.median() >= target)
}

func atMost(s series, u unit, target float64) verdict {
	return judge(u.spread(s), "≤ "+u.exact(target), s.median() <= target)
}

func judge(result, target string, met bool) verdict {
	word := "met"
	if !met {
		word = "**missed**"
	}
	return verdict{result, target + ": " + word}
}

// String writes the result, and then the target in brackets.
func (v verdict) String() string { return fmt.Sprintf("%s [%s]", v.result, v.target) }

// A table is one section of the report.
type table struct {
	title string
	head  []string
	rows  [][]string
}

var (
	comparisonHead = []string{"Work", "metacache", "Peer", "Result", "Target"}

	hitsTable      = &table{title: "Hits", head: []string{"Keys", "Reader", "Hits", "Lost to changes", "Against the fastest peer", "Against the bare map", "Allocations"}}
	workTable      = &table{title: "Reads, writes and changes", head: comparisonHead}
	restartsTable  = &table{title: "Reconnects and restarts", head: comparisonHead}
	sizeTable      = &table{title: "Size", head: comparisonHead}
	growthTable    = &table{title: "Ten times the size", head: []string{"What grows", "Cost", "Usual size", "Ten times", "Ratio", "The job needs", "Target"}}
	zookeeperTable = &table{title: "ZooKeeper", head: comparisonHead}
	postgresTable  = &table{title: "PostgreSQL", head: comparisonHead}

	tables = []*table{hitsTable, workTable, restartsTable, sizeTable, growthTable, zookeeperTable, postgresTable}
)

// A report gathers what the suites measured.
type report struct {
	table  *table // of the suite that is running
	panels []panel
}

func (r *report) addRow(cells ...string) { r.table.rows = append(r.table.rows, cells) }

func (r *report) add(work, ours, peer string, v verdict) {
	r.addRow(work, ours, peer, v.result, v.target)
}

// compare adds a row that shows a figure beside a peer's.
func (r *report) compare(work string, u unit, ours series, peerName string, peer series, v verdict) {
	r.add(work, u.spread(ours), peerName+" "+u.spread(peer), v)
}

// print prints t under its heading, or nothing if it has no rows.
func (t *table) print(w io.Writer) {
	if len(t.rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n### %s\n\n| %s |\n|%s\n", t.title, strings.Join(t.head, " | "), strings.Repeat("---|", len(t.head)))
	for _, row := range t.rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
}

// count writes n with commas between its thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}
