// Command apilist prints the exported API of the module in the current directory, one
// sorted line for each name. .ci/api compares that with the record in .ci/api.txt.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	lines, err := list(".")
	if err == nil {
		_, err = fmt.Println(strings.Join(lines, "\n"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "apilist:", err)
		os.Exit(1)
	}
}

// A compiled is what "go list" says of a package.
type compiled struct {
	ImportPath string
	Name       string
	Export     string // the file that holds its types
	GoFiles    []string
	Module     struct{ Path string }
}

// importable reports whether another module can import the package.
func (c compiled) importable() bool {
	return c.Name != "main" && len(c.GoFiles) > 0 && !slices.Contains(strings.Split(c.ImportPath, "/"), "internal")
}

// list describes the importable packages under dir. It reads their types from the
// compiler's output, so it is quick if they are built already.
func list(dir string) ([]string, error) {
	cmd := exec.Command("go", "list", "-export", "-json=ImportPath,Name,Export,GoFiles,Module", "./...")
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var lines []string
	for packages := json.NewDecoder(bytes.NewReader(out)); packages.More(); {
		var c compiled
		if err := packages.Decode(&c); err != nil {
			return nil, fmt.Errorf("reading the output of go list: %w", err)
		}
		if !c.importable() {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(c.Export) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(c.ImportPath)
		if err != nil {
			return nil, err
		}
		lines = append(lines, describe(pkg, c.Module.Path)...)
	}
	slices.Sort(lines)
	return lines, nil
}
