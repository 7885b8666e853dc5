package ownership

import (
	"context"

	"github.com/metacache/metacache/cache"
)

// OpenUnfollowed opens a registry whose subscriber is stuck after its first change,
// until follow is called.
func OpenUnfollowed(ctx context.Context, c *cache.Cache, prefix string) (_ *Registry[string], follow func()) {
	r := newRegistry(c, cache.String())
	if err := r.open(ctx, prefix, nil); err != nil {
		panic(err)
	}
	subscribed, resume := make(chan struct{}), make(chan struct{})
	r.running.Go(func() {
		first := true
		for change, err := range c.Watch(r.life, r.keys) {
			if err == nil {
				r.apply(change)
			}
			if first {
				first = false
				close(subscribed)
				<-resume
			}
		}
	})
	<-subscribed
	return r, func() { close(resume) }
}
