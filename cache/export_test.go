package cache

// Check returns an error if c breaks a structural invariant.
func (c *Cache) Check() error { return c.state.Check() }

// Freeze calls fn while the lock that guards all changes is held.
func (c *Cache) Freeze(fn func()) { c.state.Freeze(fn) }

// Registered returns how many keys are being loaded, written or waited for.
func (m *Map[T]) Registered() int { return m.core.Slots() }

// Queued returns how many keys have writes in line.
func (c *Cache) Queued() int { return c.writer.Queued() }
