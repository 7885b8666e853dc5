// Package reconcile keeps a server's local resources, such as data directories,
// in step with a mirror: one resource for each incarnation of each key.
//
// A key's absence proves that its resource is garbage only if the store is the
// one that the resource was made from. So before it changes anything, a
// [Reconciler] writes a new token to the store and keeps a copy beside the
// resources. An empty store, a wrong prefix or an older backup lacks that token:
// then every pass fails with [ErrUnverified] and changes nothing, until the
// right store is back or an operator calls [Reconciler.Accept]. So does a
// copy of the store, whose keys have new revisions; Accept then renames the resources.
//
// The file docs/recipes/reconcile.md is the manual.
package reconcile
