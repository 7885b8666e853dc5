package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const markerPrefix = "// safeguard: "

// A marker is a comment that names the statement or case which begins on its line.
type marker struct {
	pos  token.Position
	stmt ast.Stmt

	file *source
}

// A source is a file that has markers.
type source struct {
	*token.File
	pkg  string // the name of its package
	text []byte
}

// findMarkers returns the markers in all Go files under root, by name.
func findMarkers(root string) (map[string]marker, error) {
	markers := map[string]marker{}
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && path != root && strings.HasPrefix(d.Name(), "."):
			return fs.SkipDir
		case d.IsDir() || !strings.HasSuffix(path, ".go"):
			return nil
		}
		src, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(src, []byte(markerPrefix)) {
			return err
		}
		return addMarkers(markers, path, src)
	})
	return markers, err
}

func addMarkers(markers map[string]marker, path string, src []byte) error {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, path, src, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	outermost := map[int]ast.Stmt{} // by the line on which it begins
	for n := range ast.Preorder(file) {
		stmt, isStmt := n.(ast.Stmt)
		if _, isBlock := n.(*ast.BlockStmt); isStmt && !isBlock {
			if line := fset.Position(n.Pos()).Line; outermost[line] == nil {
				outermost[line] = stmt
			}
		}
	}
	whole := &source{fset.File(file.Pos()), file.Name.Name, src}
	for _, group := range file.Comments {
		for _, c := range group.List {
			name, ok := strings.CutPrefix(c.Text, markerPrefix)
			if !ok {
				continue
			}
			pos := fset.Position(c.Pos())
			if other, taken := markers[name]; taken {
				return fmt.Errorf("%s: safeguard %q is also at %s", pos, name, other.pos)
			}
			if outermost[pos.Line] == nil {
				return fmt.Errorf("%s: no statement or case begins on the line of safeguard %q", pos, name)
			}
			markers[name] = marker{pos, outermost[pos.Line], whole}
		}
	}
	return nil
}
