package main

import (
	"errors"

	"github.com/metacache/metacache/cache"
)

type status struct {
	ID             string            `json:"id"`
	Leader         string            `json:"leader"`
	Brokers        map[string]string `json:"brokers"`
	Revision       cache.Revision    `json:"revision"`
	PendingEffects int               `json:"pendingEffects"`
}

func (b *broker) status(*request, none) (status, error) {
	s := status{ID: b.id, Brokers: map[string]string{}, Revision: b.cache.Revision()}
	if leader, err := b.election.PeekLeader(); err == nil {
		s.Leader = leader.Name
	}
	for e, err := range b.members.Owners().At(b.cache.Snapshot()).All() {
		if err != nil {
			return s, err
		}
		s.Brokers[unescape(e.Key())] = e.Value()
	}
	var err error
	if s.PendingEffects, err = b.commands.Pending(); errors.Is(err, cache.ErrStale) {
		err = nil // the count is the last one known
	}
	return s, err
}

func (b *broker) checkpoint(r *request, _ none) (none, error) {
	return none{}, b.cache.Checkpoint(r.ctx)
}

func (b *broker) audit(r *request, _ none) (audit, error) {
	report, err := b.cache.Audit(r.ctx)
	out := audit{Revision: report.Revision, Checked: report.Checked, Mismatched: report.Mismatched, Differences: map[string]string{}}
	for _, d := range report.Differences {
		out.Differences[d.Prefix+d.Key] = d.Problem
	}
	return out, err
}

type audit struct {
	Revision    cache.Revision    `json:"revision"`
	Checked     int               `json:"checked"`
	Mismatched  int               `json:"mismatched"`
	Differences map[string]string `json:"differences"` // the problem of each key
}
