package feed_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A view stands for a mirror at the revision that is its length.
type view int

func (v view) Len() int { return int(v) }

type weight int64

func (w weight) Weight() int64 { return int64(w) }

// A source is a collection in a hub whose subscribers have room for a weight of 10.
type source struct {
	*feed.Hub
	mu       sync.Mutex
	audience feed.Audience
	revision store.Revision
	err      error
}

func newSource() *source {
	s := &source{revision: 1}
	s.Hub = feed.NewHub(&s.mu, 10, func() store.Revision { return s.revision })
	return s
}

func (s *source) Audience() *feed.Audience  { return &s.audience }
func (s *source) Part(feed.Topic) feed.View { return view(s.revision) }
func (s *source) Err() error                { return s.err }

// step announces one revision for each weight.
func (s *source) step(topic feed.Topic, weights ...weight) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var notices []feed.Notice
	for _, w := range weights {
		s.revision++
		notices = append(notices, feed.Notice{From: &s.audience, Topic: topic, Revision: s.revision, Changes: w})
	}
	notices[len(notices)-1].View = view(s.revision)
	s.AnnounceLocked(notices)
}

// follow subscribes, and takes the first delivery.
func (s *source) follow(t *testing.T, topic feed.Topic) *feed.Subscription {
	sub, err := s.Subscribe(topic, false, s)
	require.NoError(t, err)
	first := take(t, sub)
	require.True(t, first.Jump)
	require.Nil(t, first.Before)
	return sub
}

func take(t *testing.T, sub *feed.Subscription) *feed.Delivery {
	d, err := sub.Next()
	require.NoError(t, err)
	return d
}

// drain returns the revisions that are delivered, negated for a jump.
func drain(t *testing.T, sub *feed.Subscription) (revisions []store.Revision) {
	for d := take(t, sub); d != nil; d = take(t, sub) {
		if d.Jump {
			d.Revision = -d.Revision
		}
		revisions = append(revisions, d.Revision)
	}
	return revisions
}

func TestEachSubscriberGetsItsOwnTopic(t *testing.T) {
	s := newSource()
	a, b := s.follow(t, feed.KeyTopic("a")), s.follow(t, feed.KeyTopic("b"))
	s.step(feed.KeyTopic("a"), 1, 1)
	s.step(feed.KeyTopic("b"), 1)
	subscribers, lag := s.StatsLocked()
	require.Equal(t, 2, subscribers)
	require.EqualValues(t, 3, lag)
	require.Equal(t, []store.Revision{2, 3}, drain(t, a))
	require.Equal(t, []store.Revision{4}, drain(t, b))
}

func TestOnlyASubscriberThatLagsFallsBehind(t *testing.T) {
	s := newSource()
	quick, slow := s.follow(t, feed.Topic{}), s.follow(t, feed.Topic{})
	s.step(feed.Topic{}, 100, 100)
	require.Equal(t, []store.Revision{2, 3}, drain(t, quick))
	s.step(feed.Topic{}, 1)
	require.Equal(t, []store.Revision{4}, drain(t, quick))

	jump := take(t, slow)
	require.True(t, jump.Jump)
	before, _ := jump.Before.Get(0)
	after, _ := jump.After.Get(0)
	require.Equal(t, []feed.View{view(1), view(4)}, []feed.View{before, after})
}

func TestAJumpStartsFromTheEndOfAStep(t *testing.T) {
	s := newSource()
	sub := s.follow(t, feed.Topic{})
	s.step(feed.Topic{}, 1, 1, 1)
	take(t, sub)
	s.step(feed.Topic{}, 100)
	require.Equal(t, []store.Revision{3, 4, -5}, drain(t, sub))
}

func TestAwaitEndsWithADeliveryTheContextOrTheCollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource()
		sub := s.follow(t, feed.Topic{})
		await := func(ctx context.Context, meanwhile func()) (*feed.Delivery, error) {
			go func() { synctest.Wait(); meanwhile() }()
			return sub.Await(ctx)
		}
		d, err := await(t.Context(), func() { s.step(feed.Topic{}, 7) })
		require.NoError(t, err)
		require.Equal(t, weight(7), d.Changes(&s.audience))

		_, err = await(context.WithCancel(t.Context()))
		require.ErrorIs(t, err, context.Canceled)

		_, err = await(t.Context(), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.audience.DismissLocked(store.ErrTooLarge)
		})
		require.ErrorIs(t, err, store.ErrTooLarge)
		require.False(t, s.HasSubscribers())
	})
}

func TestACollectionThatCannotBeReadTakesNoSubscriber(t *testing.T) {
	s := newSource()
	s.err = store.ErrClosed
	_, err := s.Subscribe(feed.Topic{}, false, s)
	require.ErrorIs(t, err, store.ErrClosed)
	require.True(t, s.audience.EmptyLocked())
}
