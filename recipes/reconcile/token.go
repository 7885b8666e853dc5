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
	mirror  string // as in token
	written []byte // by the last advance
}

// A standing is the two copies of the token. Each is nil if it is absent.
type standing struct {
	saved  []byte
	stored *cache.Entry[[]byte]
}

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
// from. blank says that there are no resources.
func (t *tokens) verify(s standing, blank bool) error {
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
		return unverified("it has no token at %q: the store is empty or an older backup, or the prefix or server name is wrong", t.wholeKey())
	}
	stored, err := decodeToken(s.stored.Value())
	switch {
	case err != nil:
		return unverified("its token at %q is unreadable: %v", t.wholeKey(), err)
	case stored.Nonce == saved.Nonce, stored.Previous == saved.Nonce:
		return nil
	case stored.Serial < saved.Serial:
		return unverified("its token at %q is number %d, and this server has written number %d: the store is an older backup, or another server has this name",
			t.wholeKey(), stored.Serial, saved.Serial)
	}
	return unverified("its token at %q is not the one that this server last wrote: the store is another one or a backup, another server has this name, or the local resources are an older copy", t.wholeKey())
}

// advance writes and saves a new token, if allow accepts the one it replaces.
func (t *tokens) advance(ctx context.Context, allow func(standing) error) error {
	for attempt := 1; ; attempt++ {
		s, err := t.read(ctx)
		if err != nil {
			return err
		}
		if err := allow(s); err != nil {
			return err
		}
		next, err := t.successor(s.saved)
		if err != nil {
			return err
		}
		guard := t.stored.IfAbsent(t.key)
		if s.stored != nil {
			guard = cache.IfUnchanged(s.stored)
		}
		_, err = t.stored.Put(ctx, t.key, next, guard)
		if err == nil {
			t.written = next
			if err := t.local.SaveToken(ctx, bytes.Clone(next)); err != nil {
				return fmt.Errorf("save the token: %w", err)
			}
			return nil
		}
		// A conflict may be an earlier write of this server's that landed late.
		again := errors.Is(err, cache.ErrConflict) || errors.Is(err, cache.ErrUnknownOutcome)
		if !again || attempt == tokenAttempts || ctx.Err() != nil {
			return fmt.Errorf("write the token: %w", err)
		}
	}
}

// successor returns a new token to follow saved, which may be absent or broken.
func (t *tokens) successor(saved []byte) ([]byte, error) {
	last, err := decodeToken(saved)
	if err != nil {
		last = token{}
	}
	next := token{Nonce: rand.Text(), Previous: last.Nonce, Serial: last.Serial + 1, Mirror: t.mirror}
	if next.Mirror == "" {
		next.Mirror = last.Mirror
	}
	return tokenCodec.Encode(t.key, next, nil)
}

// stillHeld returns nil if the cache still shows the token of the last advance.
func (t *tokens) stillHeld(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e, err := t.stored.Get(ctx, t.key)
	if errors.Is(err, cache.ErrNotFound) || err == nil && !bytes.Equal(e.Value(), t.written) {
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
