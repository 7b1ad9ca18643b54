// Command lint checks the one rule of style that golangci-lint has no linter for: the header of an if or
// a switch may declare variables, but may not assign to existing ones or make a call for its effect. A
// reader takes a header for a test, and overlooks a change of state in it.
//
// Its arguments are Go files. It prints each place that breaks the rule, and then exits with 1.
package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
)

func main() {
	flag.Parse()
	files, failed := token.NewFileSet(), false
	for _, path := range flag.Args() {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(2)
		}
		for _, position := range statefulHeaders(file) {
			fmt.Printf("%s: this header changes state: move the statement to a line of its own\n", files.Position(position))
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

// statefulHeaders finds the statements before the condition of an if or a switch that are no declaration.
func statefulHeaders(file *ast.File) (found []token.Pos) {
	for node := range ast.Preorder(file) {
		var header ast.Stmt
		switch statement := node.(type) {
		case *ast.IfStmt:
			header = statement.Init
		case *ast.SwitchStmt:
			header = statement.Init
		case *ast.TypeSwitchStmt:
			header = statement.Init
		}
		assignment, assigns := header.(*ast.AssignStmt)
		declares := assigns && assignment.Tok == token.DEFINE
		if header != nil && !declares {
			found = append(found, header.Pos())
		}
	}
	return found
}
