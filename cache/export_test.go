package cache

import "sync"

// Check returns an error if c breaks a structural invariant.
func (c *Cache) Check() error { return c.state.Check() }

// Mutex returns the lock that guards all mutation.
func (c *Cache) Mutex() *sync.Mutex { return &c.state.Mu }

// Registered returns how many keys are being loaded, written or waited for.
func (m *Map[T]) Registered() int { return m.core.Registered() }

// Queued returns how many keys have updates in line.
func (c *Cache) Queued() int {
	c.updates.mu.Lock()
	defer c.updates.mu.Unlock()
	return len(c.updates.lines)
}
