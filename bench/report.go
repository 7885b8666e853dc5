package main

import (
	"fmt"
	"io"
	"math"
	"slices"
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
	return judge(u.spread(s), "≥", u, target, s.median() >= target)
}

func atMost(s series, u unit, target float64) verdict {
	return judge(u.spread(s), "≤", u, target, s.median() <= target)
}

func judge(result, sign string, u unit, target float64, met bool) verdict {
	_, suffix := u(target)
	word := "met"
	if !met {
		word = "**missed**"
	}
	return verdict{result, fmt.Sprintf("%s %g%s: %s", sign, target, suffix, word)}
}

type row struct {
	work, ours, peer string
	verdict
}

// A report gathers what the suites measured.
type report struct {
	rows    []row
	panels  []panel
	growths [][]string // the cells of the table of growth
}

func (r *report) add(work, ours, peer string, v verdict) {
	r.rows = append(r.rows, row{work, ours, peer, v})
}

// compare adds a row that shows a figure beside a peer's.
func (r *report) compare(work string, u unit, ours series, peerName string, peer series, v verdict) {
	r.add(work, u.spread(ours), peerName+" "+u.spread(peer), v)
}

func (r *report) print(w io.Writer) {
	var main [][]string
	for _, row := range r.rows {
		main = append(main, []string{row.work, row.ours, row.peer, row.result, row.target})
	}
	printTable(w, []string{"Work", "metacache", "Peer", "Result", "Target"}, main)
	r.printHits(w)
	printTable(w, []string{"What grows", "Cost", "Usual size", "Ten times", "Ratio", "The job needs", "Target"}, r.growths)
}

// printHits prints one table, with two columns for each size.
func (r *report) printHits(w io.Writer) {
	head := []string{"Hits"}
	var rows [][]string
	for i, p := range r.panels {
		head = append(head, p.title, "Lost to changes")
		for _, bar := range p.bars {
			at := slices.IndexFunc(rows, func(row []string) bool { return row[0] == bar.name })
			if at < 0 {
				at = len(rows)
				rows = append(rows, append([]string{bar.name}, slices.Repeat([]string{"not measured"}, 2*len(r.panels))...))
			}
			rows[at][1+2*i] = unit(perSecond).spread(bar.quiet)
			if bar.lost != nil {
				rows[at][2+2*i] = percent.spread(bar.lost)
			}
		}
	}
	printTable(w, head, rows)
}

// printTable prints a blank line and a table, or nothing if there are no rows.
func printTable(w io.Writer, head []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n| %s |\n|%s\n", strings.Join(head, " | "), strings.Repeat("---|", len(head)))
	for _, row := range rows {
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
