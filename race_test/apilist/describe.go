package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// A listing collects the lines for one package.
type listing struct {
	pkg    *types.Package
	module string
	lines  []string
}

// describe returns a line for each exported name of pkg, and for each exported field
// and method of its types.
func describe(pkg *types.Package, module string) []string {
	l := &listing{pkg: pkg, module: module}
	for _, name := range pkg.Scope().Names() {
		obj := pkg.Scope().Lookup(name)
		if !obj.Exported() {
			continue
		}
		switch obj := obj.(type) {
		case *types.Const:
			l.add(name, "const %s = %s", l.text(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			l.add(name, "var %s", l.text(obj.Type()))
		case *types.Func:
			l.add(name, "%s", l.text(obj.Type()))
		case *types.TypeName:
			l.addType(obj)
		}
	}
	return l.lines
}

func (l *listing) add(name, format string, args ...any) {
	l.lines = append(l.lines, l.path(l.pkg)+"."+name+" "+fmt.Sprintf(format, args...))
}

func (l *listing) path(pkg *types.Package) string {
	return strings.TrimPrefix(pkg.Path(), l.module+"/")
}

// text writes t as Go does, but with import paths in place of package names.
func (l *listing) text(t types.Type) string {
	return types.TypeString(t, func(pkg *types.Package) string {
		if pkg == l.pkg {
			return ""
		}
		return l.path(pkg)
	})
}

func (l *listing) addType(obj *types.TypeName) {
	name, t := obj.Name(), obj.Type()
	params := strings.TrimPrefix(l.text(t), name) // such as "[T any]"
	if obj.IsAlias() {
		l.add(name, "type%s = %s", params, l.text(types.Unalias(t)))
	} else {
		l.add(name, "type%s %s", params, l.shape(t.(*types.Named)))
	}
	l.addFields(name, t)
	l.addMethods(name, t)
}

// shape says what kind of type t is. Fields and methods have lines of their own, but
// unexported ones matter too: they decide whether == compiles, whether a literal can
// leave out the field names, and whether another package can implement an interface.
func (l *listing) shape(t *types.Named) string {
	switch u := t.Underlying().(type) {
	case *types.Struct:
		shape := "struct"
		if canCompare(t) {
			shape += ", comparable"
		}
		if slices.ContainsFunc(slices.Collect(u.Fields()), unexported) {
			shape += ", with unexported fields"
		}
		return shape
	case *types.Interface:
		if !u.IsMethodSet() {
			return l.text(u) // a constraint
		}
		if slices.ContainsFunc(slices.Collect(u.Methods()), unexported) {
			return "interface, with unexported methods"
		}
		return "interface"
	default:
		return l.text(u)
	}
}

func unexported[T types.Object](obj T) bool { return !obj.Exported() }

// canCompare reports whether == works on t, given type arguments on which it works.
func canCompare(t *types.Named) bool {
	n := t.TypeParams().Len()
	if n == 0 {
		return types.Comparable(t)
	}
	// This cannot fail, since it is told not to check the constraints.
	instance, _ := types.Instantiate(nil, t, slices.Repeat([]types.Type{types.Typ[types.Int]}, n), false)
	return types.Comparable(instance)
}

// addFields lists the fields that can be selected from t, promoted ones included.
func (l *listing) addFields(name string, t types.Type) {
	seen := map[*types.Struct]bool{} // a struct may embed a pointer to itself
	var visit func(holder types.Type, kind string)
	visit = func(holder types.Type, kind string) {
		if p, ok := holder.Underlying().(*types.Pointer); ok {
			holder = p.Elem()
		}
		s, ok := holder.Underlying().(*types.Struct)
		if !ok || seen[s] {
			return
		}
		seen[s] = true
		for i := range s.NumFields() {
			field := s.Field(i)
			// Another field or method of the same name may hide this one.
			if selected, _, _ := types.LookupFieldOrMethod(t, true, nil, field.Name()); field.Exported() && selected == field {
				text := kind + " " + l.text(field.Type())
				if field.Embedded() {
					text += ", embedded"
				}
				if tag := s.Tag(i); tag != "" {
					text += fmt.Sprintf(" %#q", tag)
				}
				l.add(name+"."+field.Name(), "%s", text)
			}
			if field.Embedded() {
				visit(field.Type(), "promoted field")
			}
		}
	}
	visit(t, "field")
}

// addMethods lists the methods of t and of *t, promoted ones included.
func (l *listing) addMethods(name string, t types.Type) {
	onValue := types.NewMethodSet(t)
	add := func(m *types.Selection, receiver string) {
		if m.Obj().Exported() {
			l.add(name+"."+m.Obj().Name(), "method (%s) %s", receiver, l.text(m.Type()))
		}
	}
	for m := range onValue.Methods() {
		add(m, name)
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if onValue.Lookup(m.Obj().Pkg(), m.Obj().Name()) == nil {
			add(m, "*"+name)
		}
	}
}
