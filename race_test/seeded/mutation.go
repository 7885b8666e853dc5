package main

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"path/filepath"
	"slices"
)

// A bug disables the safeguard whose marker has its name.
type bug struct {
	promise  string // what it breaks
	name     string
	mutate   mutation
	pkg, run string // the tests that must catch it: the start of their names, and maybe a subtest
}

// A mutation returns the code that disables a statement while the expression on is true.
//
// Prefer drop, never and always. They name nothing in the source, so they go on
// compiling as the code around them changes.
type mutation func(stmt ast.Stmt, on string) ([]insertion, error)

type insertion struct {
	at   token.Pos
	code string
}

var (
	drop   = instead("")
	never  = when("false")
	always = when("true")
)

// instead runs code in the statement's place.
func instead(code string) mutation {
	return func(stmt ast.Stmt, on string) ([]insertion, error) {
		return []insertion{{stmt.Pos(), fmt.Sprintf("if %s { %s } else { ", on, code)}, {stmt.End(), " }"}}, nil
	}
}

// before runs code just before the statement.
func before(code string) mutation {
	return func(stmt ast.Stmt, on string) ([]insertion, error) {
		return []insertion{{stmt.Pos(), fmt.Sprintf("if %s { %s }; ", on, code)}}, nil
	}
}

// when replaces the condition of an if, a for or a case.
func when(code string) mutation {
	return func(stmt ast.Stmt, on string) ([]insertion, error) {
		var cond ast.Expr
		switch stmt := stmt.(type) {
		case *ast.IfStmt:
			cond = stmt.Cond
		case *ast.ForStmt:
			cond = stmt.Cond
		case *ast.CaseClause:
			if len(stmt.List) == 1 {
				cond = stmt.List[0]
			}
		}
		if cond == nil {
			return nil, errors.New("the marked statement does not have one condition")
		}
		return []insertion{{cond.Pos(), fmt.Sprintf("%s && (%s) || !%[1]s && (", on, code)}, {cond.End(), ")"}}, nil
	}
}

// bugVariable is the environment variable that switches a bug on, by its name.
const bugVariable = "METACACHE_SEEDED_BUG"

// switchFile is added to each package that has a bug.
const switchFile = "package %s\n\nimport \"os\"\n\nvar seededBug = os.Getenv(%q)\n"

// seed returns, by path, the files that put bugs into the source. Each bug is behind
// a switch, so one build serves them all. Lines keep their numbers.
func seed(bugs []bug, markers map[string]marker) (map[string][]byte, error) {
	insertions := map[*source][]insertion{}
	for _, b := range bugs {
		m, ok := markers[b.name]
		if !ok {
			return nil, fmt.Errorf("no line ends with %q", markerPrefix+b.name)
		}
		more, err := b.mutate(m.stmt, fmt.Sprintf("(seededBug == %q)", b.name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.pos, err)
		}
		insertions[m.file] = append(insertions[m.file], more...)
	}
	files := map[string][]byte{}
	for file, list := range insertions {
		slices.SortStableFunc(list, func(a, b insertion) int { return cmp.Compare(b.at, a.at) })
		text := slices.Clone(file.text)
		for _, in := range list { // from the end, so that the offsets stay true
			text = slices.Insert(text, file.Offset(in.at), []byte(in.code)...)
		}
		files[file.Name()] = text
		files[filepath.Join(filepath.Dir(file.Name()), "seeded_bug.go")] = fmt.Appendf(nil, switchFile, file.pkg, bugVariable)
	}
	return files, nil
}
