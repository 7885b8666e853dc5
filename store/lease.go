package store

import (
	"errors"
	"fmt"
	"time"
)

// A LeaseID names a lease. Zero is no lease.
//
// A store never grants the same ID twice, not even after it was restored from a backup
// or emptied: the owner of a lost lease goes on to revoke it, and would end another's.
// So a counter that is kept with the data will not do. Random IDs will.
type LeaseID int64

// A LeaseOp is something to do with a lease.
type LeaseOp int

const (
	// Grant makes a lease that lives for at least the request's TTL.
	Grant LeaseOp = iota + 1
	// Renew starts the lease's time to live again.
	Renew
	// Revoke ends the lease now.
	Revoke
)

// A LeaseRequest grants, renews or revokes a lease.
type LeaseRequest struct {
	Op  LeaseOp
	ID  LeaseID       // for Renew and Revoke
	TTL time.Duration // for Grant
}

// Validate returns the error with which a store must refuse r, or nil.
func (r LeaseRequest) Validate() error {
	switch r.Op {
	case Grant:
		if r.TTL <= 0 {
			return fmt.Errorf("store: lease TTL %v is not positive", r.TTL)
		}
	case Renew, Revoke:
		if r.ID == 0 {
			return errors.New("store: lease request has no ID")
		}
	default:
		return fmt.Errorf("store: unknown lease operation %d", r.Op)
	}
	return nil
}

// A Lease keeps keys alive. When it expires or is revoked, the store deletes
// all of its keys in one revision.
type Lease struct {
	ID LeaseID
	// TTL is how long the lease lives at least, counted from before the call
	// that granted or renewed it. It may exceed what was asked for, and is zero
	// after Revoke.
	TTL time.Duration
}
