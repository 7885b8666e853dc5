package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/metacache/metacache/cache"
)

var errDuplicateID = errors.New("another broker is running with this id")

// register claims the broker's id under a new session. The data directory lists
// the sessions that are ours, so a broker that was killed takes over its own
// registration at once, and one with a copied id is refused.
func (b *broker) register(ctx context.Context) error {
	session, err := b.cache.NewSession(ctx, b.ttl)
	if err != nil {
		return err
	}
	if err := b.claim(ctx, session); err != nil {
		return errors.Join(fmt.Errorf("register %q: %w", b.id, err), session.Close())
	}
	b.session = session
	return nil
}

func (b *broker) claim(ctx context.Context, session *cache.Session) error {
	path, key := filepath.Join(b.dir, "sessions"), cache.Escape(b.id)
	saved, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	ours := strings.Fields(string(saved))
	name := func(id cache.SessionID) string { return strconv.FormatInt(int64(id), 16) }
	// The last few are kept: a claim that a crash cut short may still arrive.
	ours = append(ours[max(0, len(ours)-100):], name(session.ID()))
	if err := replaceFile(path, []byte(strings.Join(ours, "\n")+"\n")); err != nil {
		return err
	}
	for {
		if _, err := b.members.Create(ctx, key, b.url, cache.WithSession(session)); !errors.Is(err, cache.ErrExists) {
			return err
		}
		// The old key is deleted and not overwritten, so that guards on it fail.
		old, err := b.members.Get(ctx, key)
		if err == nil && !slices.Contains(ours, name(old.Session())) {
			return fmt.Errorf("%w, at %s", errDuplicateID, old.Value())
		}
		if err == nil {
			_, err = b.members.Delete(ctx, key, cache.IfUnchanged(old))
		}
		if err != nil && !errors.Is(err, cache.ErrNotFound) && !errors.Is(err, cache.ErrConflict) {
			return err
		}
	}
}

// stayRegistered registers again whenever the session is lost.
func (b *broker) stayRegistered(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.session.Context().Done():
		}
		for err := b.session.Err(); err != nil; err = b.register(ctx) {
			if errors.Is(err, errDuplicateID) || !b.retry(ctx, "not registered", err) {
				return err
			}
		}
	}
}

// replaceFile writes a file so that a crash of the process leaves the old
// contents or the new.
func replaceFile(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

type status struct {
	ID             string            `json:"id"`
	Leader         string            `json:"leader"`
	Brokers        map[string]string `json:"brokers"`
	Revision       cache.Revision    `json:"revision"`
	PendingEffects int               `json:"pendingEffects"`
}

func (b *broker) status(*request, none) (status, error) {
	s := status{ID: b.id, Brokers: map[string]string{}, Revision: b.cache.Revision()}
	if leader, err := b.election.Leader(); err == nil {
		s.Leader = leader.Name
	}
	for e, err := range b.members.All() {
		if err != nil {
			return s, err
		}
		s.Brokers[unescape(e.Key())] = e.Value()
	}
	var err error
	s.PendingEffects, err = b.commands.Pending()
	return s, err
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
