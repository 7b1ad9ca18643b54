package main

import (
	"go/parser"
	"go/token"
	"testing"
)

func TestAHeaderMayDeclareAndDoNothingElse(t *testing.T) {
	for code, want := range map[string]int{
		"if ok {}":                         0,
		"if err := f(); err != nil {}":     0,
		"switch x := y.(type) {}":          0,
		"if err = f(); err != nil {}":      1,
		"if p.state = s; ok {}":            1,
		"if n += 2; n > 9 {}":              1,
		"if n++; n > 9 {}":                 1,
		"if delete(m, k); ok {}":           1,
		"if ok {} else if x = 1; x > 0 {}": 1,
		"switch x = f(); x {}":             1,
		"switch x = f(); y := x.(type) {}": 1,
		"_ = func() { if a = b; ok {} }":   1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p\nfunc _() {\n"+code+"\n}", 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(statefulHeaders(file)); got != want {
			t.Errorf("%s: found %d, want %d", code, got, want)
		}
	}
}
