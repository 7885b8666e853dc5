package ownership

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/metacache/metacache/cache"
)

// A session file has this line, and then a session's id on each line, in
// hexadecimal and oldest first. A file of ids alone is read too.
const sessionFileHeader = "format=1"

// lockSessions keeps other registries from the file at path. It waits a moment, since a
// registry that ends with its cache lets go only just after the cache's Close returns.
func lockSessions(ctx context.Context, path string) (*flock.Flock, error) {
	const patience, poll = 2 * time.Second, 10 * time.Millisecond
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	locked, err := lock.TryLockContext(brief, poll)
	switch {
	case locked:
		return lock, nil
	case ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("the session file %s: another registry, in this process or another, is using it", path)
	default:
		return nil, fmt.Errorf("the session file: %w", err)
	}
}

func readSessions(path string) ([]cache.SessionID, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the session file: %w", err)
	}
	var ids []cache.SessionID
	for i, line := range strings.Fields(strings.TrimPrefix(string(data), "\ufeff")) {
		if i == 0 && line == sessionFileHeader {
			continue
		}
		id, err := strconv.ParseInt(line, 16, 64)
		if err != nil || id == 0 {
			return nil, fmt.Errorf("the session file %s has %.40q, which is neither %s nor a session's id", path, line, sessionFileHeader)
		}
		ids = append(ids, cache.SessionID(id))
	}
	return ids, nil
}

// writeSessions replaces the file so that a crash leaves the old one or the new.
func writeSessions(path string, ids []cache.SessionID) error {
	data := []byte(sessionFileHeader + "\n")
	for _, id := range ids {
		data = append(strconv.AppendInt(data, int64(id), 16), '\n')
	}
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = f.Write(data)
		err = errors.Join(err, f.Sync(), f.Close())
	}
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("the session file: %w", err)
	}
	return nil
}
