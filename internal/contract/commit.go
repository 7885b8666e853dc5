package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/store"
)

func (s checked) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	res, err := s.Store.Commit(ctx, txn)
	if err != nil {
		if conflict, ok := errors.AsType[*store.ConflictError](err); ok && !isSound(conflict, txn.Guards) {
			err = Breach("it refused a commit with %d guards, saying %q", len(txn.Guards), conflict.Error())
		}
		return store.Result{}, err
	}
	if err := checkResult(txn, res); err != nil {
		return store.Result{}, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
	}
	return res, nil
}

func isSound(conflict *store.ConflictError, guards []store.Guard) bool {
	for _, i := range conflict.Failed {
		if i < 0 || i >= len(guards) {
			return false
		}
		// No key is newer than the store. One that does not know the condition may say so.
		if guards[i].Condition == store.NoneNewer && conflict.Revision <= guards[i].Revision {
			return false
		}
	}
	return conflict.Revision > 0 && len(conflict.Failed) > 0
}

func checkResult(txn store.Txn, res store.Result) error {
	switch {
	case res.Revision <= 0:
		return Breach("it gave a commit the revision %d", res.Revision)
	case len(res.Described) != len(txn.Describe):
		return Breach("it was asked to describe %d keys, and described %d", len(txn.Describe), len(res.Described))
	}
	for i, key := range txn.Describe {
		if slices.ContainsFunc(txn.Puts, func(p store.Put) bool { return p.Key == key }) {
			described := res.Described[i]
			described.Key = key
			if err := checkVersion(&described, res.Revision); err != nil {
				return err
			}
		}
	}
	return nil
}
