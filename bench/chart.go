package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

// A panel is the hits of every contender at one size.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	name        string
	role        role
	quiet, lost series // hits a second; the percentage lost while changes arrive
}

// drawChart returns an SVG with a bar for each median, and a line across its quartiles.
func drawChart(panels []panel) []byte {
	const labels, longest, width, line = 150, 430, 680, 22
	colours := map[role]string{subject: "#1a6fc4", peer: "#8c959f", limit: "#d0d7de"}
	var body bytes.Buffer
	y := 4
	for _, p := range panels {
		bars := slices.Clone(p.bars)
		slices.SortFunc(bars, func(a, b bar) int { return int(b.quiet.median() - a.quiet.median()) })
		scale := longest / bars[0].quiet.quantile(0.75)
		y += line + 4
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">Hits a second, %s</text>`+"\n", y-6, html.EscapeString(p.title))
		for _, b := range bars {
			low, high := labels+scale*b.quiet.quantile(0.25), labels+scale*b.quiet.quantile(0.75)
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y+15, html.EscapeString(b.name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, labels, y+3, max(scale*b.quiet.median(), 1), colours[b.role])
			fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, low, y+11, high)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", high+6, y+15, unit(perSecond).one(b.quiet.median()))
			y += line
		}
		y += 8
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n"+
		`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", width, y, body.Bytes())
}
