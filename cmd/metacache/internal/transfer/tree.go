package transfer

import (
	"fmt"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
)

// A tree checks a plan against the rules of a store whose keys are paths: see
// store.Limits.PathsUnder. Such a store is all in memory, so the tree may be too.
type tree struct {
	// above has the keys so far that restrict what may be below them: with Create, Delete, or
	// TargetSession for any that is on a session.
	above map[string]Action
}

// add takes the keys in order, and so each after those above it. existing is the target's version.
func (t *tree) add(key string, action Action, existing *snapshot.Entry) error {
	stays := existing != nil && action != Delete
	for parent := key; strings.Contains(parent, "/"); {
		parent = parent[:strings.LastIndexByte(parent, '/')]
		switch above := t.above[parent]; {
		case above == Create && stays:
			return fmt.Errorf("the target has it, and cannot create %q above it", parent)
		case above == Delete && stays:
			return fmt.Errorf("the target cannot delete %q from above it; copy without --delete", parent)
		case above == TargetSession && action == Create:
			return fmt.Errorf("the target has %q on a session, and can have no key below that", parent)
		}
	}
	if existing.OnSession() {
		action = TargetSession
	}
	if action == Create || action == Delete || action == TargetSession {
		if t.above == nil {
			t.above = map[string]Action{}
		}
		t.above[key] = action
	}
	return nil
}
