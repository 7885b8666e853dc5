package reconcile

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

// tokenAttempts bounds how often one pass tries to write its token.
const tokenAttempts = 5

// A token is written to the store, then saved locally, and only then does any
// resource change. So after a crash or a lost reply, the store has either the
// saved token or one that names it as Previous. Every write is conditional on
// the version that it replaces, so one that lands late cannot undo a later one.
type token struct {
	record.Header
	Nonce    string `json:"nonce"`
	Previous string `json:"previous,omitempty"` // the saved nonce when this was written
	Serial   uint64 `json:"serial"`             // tells an older token from a newer, for messages
	Mirror   string `json:"mirror,omitempty"`   // the mirror's whole prefix, escaped

	Home   string `json:"home,omitempty"`   // random, and new whenever a copy of the store is accepted
	Moves  uint64 `json:"moves,omitempty"`  // the store's count of moves when this was written
	Moving bool   `json:"moving,omitempty"` // the resources are being renamed for a copy

	// Only the saved token has these: the revisions that its key had in the store.
	Created  cache.Revision `json:"created,omitempty"`
	Modified cache.Revision `json:"modified,omitempty"`
}

var tokenCodec = record.Codec[token]()

func decodeToken(data []byte) (token, error) {
	t, err := tokenCodec.Decode("token", data)
	if err == nil && t.Nonce == "" {
		return token{}, errors.New("it has no nonce")
	}
	return t, err
}

// tokens keeps one server's token, in the store and beside its resources.
type tokens struct {
	stored  *cache.Map[[]byte] // undecoded, so that a broken one can be replaced under a guard
	key     string
	local   Resources
	mirror  string               // as in token
	written *cache.Entry[[]byte] // by the last advance
	moves   uint64               // as in that token
}

// A standing is the two copies of the token. Each is nil if it is absent.
type standing struct {
	saved  []byte
	stored *cache.Entry[[]byte]
}

// last returns the saved token or, failing that, the store's. It is zero if neither can be read.
func (s standing) last() token {
	t, err := decodeToken(s.saved)
	if err != nil && s.stored != nil {
		t, _ = decodeToken(s.stored.Value())
	}
	return t
}

// outdated reports whether the saved token lacks its revisions, as an earlier release's does.
func (s standing) outdated() bool { return s.saved != nil && s.last().Created == 0 }

func (t *tokens) wholeKey() string { return t.stored.StorePrefix() + t.key }

// read returns both copies, the store's as the cache has it.
func (t *tokens) read(ctx context.Context) (s standing, err error) {
	if s.saved, err = t.local.LoadToken(ctx); err != nil {
		return s, fmt.Errorf("load the token: %w", err)
	}
	s.stored, err = t.stored.Get(ctx, t.key)
	if errors.Is(err, cache.ErrNotFound) {
		return s, nil
	}
	return s, err
}

// verify returns nil if the store has all the history that the resources follow
// from. blank says that there are no resources, and moved that the store may be a copy.
func (t *tokens) verify(s standing, blank, moved bool) error {
	if s.saved == nil {
		if blank { // safeguard: lost-token-stops-removals
			return nil
		}
		return unverified("there are local resources, but no local token to say which store they are from")
	}
	saved, err := decodeToken(s.saved)
	if err != nil {
		return unverified("the local token is unreadable: %v", err)
	}
	if saved.Mirror != "" && saved.Mirror != t.mirror {
		return unverified("wrong prefix: the resources are from %q, but the mirror is of %q", unescaped(saved.Mirror), unescaped(t.mirror))
	}
	if s.stored == nil {
		return unverified("it has no token at %q: the store is empty or an older backup, or the prefix or server name is wrong; "+
			"or it is a copy that is unfinished or was made from a checkpoint (see docs/moving.md)", t.wholeKey())
	}
	stored, err := decodeToken(s.stored.Value())
	switch {
	case err != nil:
		return unverified("its token at %q is unreadable: %v", t.wholeKey(), err)
	case moved: // safeguard: copy-stops-removals
		return unverified("it seems to be a copy, in which keys have new revisions: once the copy is complete, " +
			"accept the store, which hands each resource to the key of its name and removes none (see docs/moving.md)")
	case stored.Nonce == saved.Nonce, stored.Previous == saved.Nonce:
		return nil
	case stored.Serial < saved.Serial:
		return unverified("its token at %q is number %d, and this server has written number %d: the store is an older backup, or another server has this name",
			t.wholeKey(), stored.Serial, saved.Serial)
	}
	return unverified("its token at %q is not the one that this server last wrote: the store is another one or a backup, another server has this name, or the local resources are an older copy", t.wholeKey())
}

// advance writes and saves a new token, if allow accepts the one it replaces. edit
// completes the new one.
func (t *tokens) advance(ctx context.Context, allow func(standing) error, edit func(*token) error) error {
	for attempt := 1; ; attempt++ {
		s, err := t.read(ctx)
		if err != nil {
			return err
		}
		if err := allow(s); err != nil {
			return err
		}
		next := t.successor(s.saved)
		if err := edit(&next); err != nil {
			return err
		}
		written, err := t.write(ctx, next, s.stored)
		if err == nil {
			t.written, t.moves = written, next.Moves
			return t.save(ctx, next, written)
		}
		// A conflict may be an earlier write of this server's that landed late.
		again := errors.Is(err, cache.ErrConflict) || errors.Is(err, cache.ErrUnknownOutcome)
		if !again || attempt == tokenAttempts || ctx.Err() != nil {
			return fmt.Errorf("write the token: %w", err)
		}
	}
}

// write puts next in the store in place of old, which is nil if there is no token. It writes
// a new key twice, so that only in a copy of the store are Created and Modified the same.
func (t *tokens) write(ctx context.Context, next token, old *cache.Entry[[]byte]) (*cache.Entry[[]byte], error) {
	data, err := tokenCodec.Encode(t.key, next, nil)
	if err == nil && old == nil {
		old, err = t.stored.Put(ctx, t.key, data, t.stored.IfAbsent(t.key))
	}
	if err != nil {
		return nil, err
	}
	return t.stored.Put(ctx, t.key, data, cache.IfUnchanged(old))
}

func (t *tokens) save(ctx context.Context, next token, written *cache.Entry[[]byte]) error {
	next.Created, next.Modified = written.Created(), written.Modified()
	data, err := tokenCodec.Encode(t.key, next, nil)
	if err == nil {
		err = t.local.SaveToken(ctx, data)
	}
	if err != nil {
		return fmt.Errorf("save the token: %w", err)
	}
	return nil
}

// successor returns a new token to follow saved, which may be absent or broken.
func (t *tokens) successor(saved []byte) token {
	last, err := decodeToken(saved)
	if err != nil {
		last = token{}
	}
	next := token{Nonce: rand.Text(), Previous: last.Nonce, Serial: last.Serial + 1, Mirror: t.mirror, Home: last.Home, Moves: last.Moves}
	if next.Mirror == "" {
		next.Mirror = last.Mirror
	}
	return next
}

// stillHeld returns nil if the cache still shows the token of the last advance.
func (t *tokens) stillHeld(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e, err := t.stored.Get(ctx, t.key)
	if errors.Is(err, cache.ErrNotFound) || err == nil && (e.Modified() != t.written.Modified() || !bytes.Equal(e.Value(), t.written.Value())) {
		return unverified("its token at %q changed during the pass: the store was restored from a backup, or another server has this name", t.wholeKey())
	}
	return err
}

func unverified(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnverified, fmt.Sprintf(format, args...))
}

// unescaped undoes cache.Escape for a message, if it can.
func unescaped(s string) string {
	if name, err := cache.Unescape(s); err == nil {
		return name
	}
	return s
}
