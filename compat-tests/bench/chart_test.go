package bench

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// chart draws the ratio of each figure that has a target, on a logarithmic scale. It paints its own
// background, because an image cannot know the colours of the page around it.
func chart(all []result) string {
	const (
		width, left, right, top = 860, 450.0, 800.0, 56
		rowHeight, gap          = 17, 9
		ink, faint              = "#1f2328", "#d0d7de"
	)
	least, most := 1.0, 2.0
	for _, r := range all {
		for _, s := range r.Figures {
			if ratio, known := s.ratio(); known && s.Target != 0 {
				least, most = min(least, ratio), max(most, ratio, s.Target)
			}
		}
	}
	x := func(ratio float64) float64 { return left + (right-left)*math.Log(ratio/least)/math.Log(most/least) }
	text := func(to *strings.Builder, x float64, y int, anchor, words string) {
		fmt.Fprintf(to, `<text x="%.0f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
	}
	box := func(to *strings.Builder, from, until float64, y, height int, colour string) {
		fmt.Fprintf(to, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n",
			min(from, until), y, math.Abs(until-from), height, colour)
	}

	var bars strings.Builder
	y := top
	for _, r := range all {
		first := y
		for _, s := range r.Figures {
			ratio, known := s.ratio()
			if !known || s.Target == 0 {
				continue
			}
			colour := "#2f81f7"
			if _, met := s.verdict(); met == missed {
				colour = "#e08a1e"
			}
			text(&bars, left-8, y+12, "end", s.Name)
			box(&bars, x(1), x(ratio), y+2, rowHeight-4, colour)
			box(&bars, x(s.Target)-1, x(s.Target)+1, y, rowHeight-1, ink)
			text(&bars, x(max(ratio, s.Target))+6, y+12, "start", fmt.Sprintf("%.1f×", ratio))
			y += rowHeight
		}
		if y > first {
			text(&bars, 14, first+12, "start", r.Title)
			box(&bars, 14, width-14, y+gap/2, 1, faint)
			y += gap
		}
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img"`+
		` font-family="sans-serif" font-size="12" fill="%[3]s">`+"\n", width, y+10, ink)
	fmt.Fprintf(&svg, `<rect width="100%%" height="100%%" rx="8" fill="#fff" stroke="%s"/>`+"\n", faint)
	text(&svg, 14, 22, "start", "How many times better Ottla is than Apache Kafka 4.4. A black mark is the target; an orange bar falls short of it.")
	for _, tick := range []float64{0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500} {
		if least <= tick && tick <= most {
			box(&svg, x(tick)-0.5, x(tick)+0.5, top-6, y-top+2, faint)
			text(&svg, x(tick), top-10, "middle", fmt.Sprint(tick, "×"))
		}
	}
	return svg.String() + bars.String() + "</svg>\n"
}
