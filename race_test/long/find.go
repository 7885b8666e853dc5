package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// fullVariable is the environment variable that asks tests for their full size.
const fullVariable = "METACACHE_FULL"

// A test is a test function or a fuzz target.
type test struct{ pkg, name string }

// findTests returns the tests under root that have a full size, and the fuzz targets.
// It fails if anything but a test function asks for the size, since it could not then
// tell which tests to run.
func findTests(root string) (sized, targets []test, _ error) {
	tree, fset := os.DirFS(root), token.NewFileSet()
	err := fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && (d.Name()[0] == '.' || d.Name() == "testdata"):
			return fs.SkipDir
		case d.IsDir() || !strings.HasSuffix(name, ".go"):
			return nil
		case name == "internal/testutil/testbed/size.go" || name == "race_test/long/find.go":
			return nil // they define the variable
		}
		src, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(fset, name, src, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, decl := range file.Decls {
			t := test{pkg: "./" + path.Dir(name)}
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Recv == nil && strings.HasSuffix(name, "_test.go") {
				t.name = fn.Name.Name
			}
			if strings.HasPrefix(t.name, "Fuzz") {
				targets = append(targets, t)
			}
			if !asksForSize(decl) {
				continue
			}
			if !strings.HasPrefix(t.name, "Test") || t.name == "TestMain" {
				return fmt.Errorf("%s: ask for the full size in the test function itself, so that the long run finds the test", fset.Position(decl.Pos()))
			}
			sized = append(sized, t)
		}
		return nil
	})
	return sized, targets, err
}

// asksForSize reports whether decl uses testbed.Size or testbed.Full, or names the variable.
func asksForSize(decl ast.Decl) bool {
	for n := range ast.Preorder(decl) {
		switch n := n.(type) {
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && pkg.Name == "testbed" && (n.Sel.Name == "Size" || n.Sel.Name == "Full") {
				return true
			}
		case *ast.BasicLit:
			if text, _ := strconv.Unquote(n.Value); text == fullVariable {
				return true
			}
		}
	}
	return false
}
