// Package recheck lets a store ask a cache whether it still wants a write sent.
//
// After a restore, a store fails writes until each cache has closed its old watch. A write
// that the cache had let through just before may be delayed until after that, and would
// change a store that the cache refuses. So the store asks once it has tied the call to its
// current history, and has found no old watch open. By then the cache knows of the restore.
package recheck

import "context"

type key struct{}

// With returns a context for a commit or a grant, which is not to be sent if check fails.
// check must not block.
func With(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, key{}, check)
}

// Err returns why the call that has ctx must not be sent, or nil.
func Err(ctx context.Context) error {
	if check, ok := ctx.Value(key{}).(func() error); ok {
		return check()
	}
	return nil
}
