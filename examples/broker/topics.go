package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/metacache/metacache/cache"
)

// topicName gives different streams different topics, even on a disk that
// ignores letter case.
func topicName(stream string) string {
	name := topicNamespace + cache.Escape(stream)
	if strings.ToLower(stream) != stream {
		sum := sha256.Sum256([]byte(stream))
		name += fmt.Sprintf("+%x", sum[:8])
	}
	return name
}

// carryOut is the external system's side of an effect. To do one again is not
// harmless, since a user may have made or deleted the topic in between. So each
// idempotency key has a directory, and the effect is one rename into or out of
// it, which can succeed only once.
func (b *broker) carryOut(_ context.Context, key string, e effect) error {
	ledger := filepath.Join(b.topics, ".effects", cache.Escape(key))
	if err := openLedger(ledger, !e.Delete); err != nil {
		return err
	}
	topic, slot := filepath.Join(b.topics, e.Topic), filepath.Join(ledger, "topic")
	from, to := slot, topic
	if e.Delete {
		from, to = topic, slot
	}
	if err := os.Rename(from, to); err == nil || !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// It is done already, or there was nothing to do. Either way it is spent.
	if e.Delete {
		return os.MkdirAll(slot, 0o755)
	}
	return os.RemoveAll(slot)
}

// openLedger makes an effect's directory, with a new topic in it if asked,
// unless it has been made before.
func openLedger(ledger string, withTopic bool) error {
	if err := os.MkdirAll(filepath.Dir(ledger), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(ledger), ".new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	// A rename would replace a directory that is empty.
	err = os.WriteFile(filepath.Join(draft, "begun"), nil, 0o644)
	if err == nil && withTopic {
		err = os.Mkdir(filepath.Join(draft, "topic"), 0o755)
	}
	if err == nil {
		if err = os.Rename(draft, ledger); errors.Is(err, fs.ErrExist) {
			return nil
		}
	}
	return err
}
