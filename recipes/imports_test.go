package recipes_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A recipe does nothing that a user's own code could not do.
func TestRecipesUseOnlyThePublicAPI(t *testing.T) {
	const module = "github.com/metacache/metacache/"
	ours := 0
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if name, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ok {
				ours++
				assert.False(t, strings.HasPrefix(name+"/", "internal/"), "%s imports %s", path, name)
			}
		}
		return nil
	}))
	require.Positive(t, ours, "no recipe imports %s: has the module moved?", module)
}
