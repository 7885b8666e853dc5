package main

import (
	"errors"
	"go/ast"
)

// A mutation returns the source of a marker's file with the safeguard disabled.
//
// Prefer drop, never and always. They name nothing in the source, and keep its
// variables in use, so they go on compiling as the code around them changes.
type mutation func(marker) ([]byte, error)

// drop skips the statement.
func drop(m marker) ([]byte, error) { return m.rewrite(m.stmt, "if false { ", true, " }"), nil }

// never makes the condition of an if, a for or a case false.
func never(m marker) ([]byte, error) { return force(m, "false && (") }

// always makes it true.
func always(m marker) ([]byte, error) { return force(m, "true || (") }

func force(m marker, left string) ([]byte, error) {
	var cond ast.Expr
	switch stmt := m.stmt.(type) {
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
	return m.rewrite(cond, left, true, ")"), nil
}

// instead puts code in the statement's place.
func instead(code string) mutation {
	return func(m marker) ([]byte, error) { return m.rewrite(m.stmt, code, false, ""), nil }
}

// before runs code just before the statement.
func before(code string) mutation {
	return func(m marker) ([]byte, error) { return m.rewrite(m.stmt, code+"; ", true, ""), nil }
}
