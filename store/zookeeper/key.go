package zookeeper

// CheckKey returns the reason why no commit could create key, or nil: it is outside the
// root, reserved, too deep or not a legal path. It does no I/O.
func (s *Store) CheckKey(key string) error { return s.layout.CheckNewKey(key) }
