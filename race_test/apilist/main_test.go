package main

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

const library = `package lib

import "example.com/m/internal/hidden"

const Limit, private = 1 << 10, 0

var Default Box[string]

func New[T any](v T) *Box[T] { return nil }

type Alias = hidden.Moved

type Box[T any] struct {
	*base[T]
	Value T "json:\"value\""
}

type base[T any] struct {
	*Box[T]
	Size, Value int
}

func (base[T]) Get() (v T) { return v }
func (*Box[T]) Set(T)      {}
func (*Box[T]) reset()     {}

type List[T any] struct{ Items []T }

type Closer interface{ Close() error }

type Sealed interface {
	Closer
	seal()
}

type Number interface{ ~int | ~uint }
`

func TestListsWhatAnotherModuleCanUse(t *testing.T) {
	t.Setenv("GOWORK", "off")
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"go.mod":               {Data: []byte("module example.com/m\ngo 1.26.0")},
		"lib/lib.go":           {Data: []byte(library)},
		"internal/hidden/h.go": {Data: []byte("package hidden\ntype Moved struct{ N int }")},
		"program/main.go":      {Data: []byte("package main\nfunc main() {}\nfunc Exported() {}")},
		"tests/a_test.go":      {Data: []byte("package tests\nfunc Exported() {}")},
	}))
	lines, err := list(dir)
	require.NoError(t, err)
	require.Equal(t, []string{
		"lib.Alias type = internal/hidden.Moved",
		"lib.Alias.N field int",
		"lib.Box type[T any] struct, comparable, with unexported fields",
		"lib.Box.Box promoted field *Box[T], embedded",
		"lib.Box.Get method (Box) func() (v T)",
		"lib.Box.Set method (*Box) func(T)",
		"lib.Box.Size promoted field int",
		"lib.Box.Value field T `json:\"value\"`",
		"lib.Closer type interface",
		"lib.Closer.Close method (Closer) func() error",
		"lib.Default var Box[string]",
		"lib.Limit const untyped int = 1024",
		"lib.List type[T any] struct",
		"lib.List.Items field []T",
		"lib.New func[T any](v T) *Box[T]",
		"lib.Number type interface{~int | ~uint}",
		"lib.Sealed type interface, with unexported methods",
		"lib.Sealed.Close method (Sealed) func() error",
	}, lines)
}
