package ownership

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/metacache/metacache/cache"
)

// A session file has this line, and then a session's id on each line, in
// hexadecimal and oldest first. A file of ids alone is read too.
const sessionFileHeader = "format=1"

func readSessions(path string) ([]cache.SessionID, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("the session file: %w", err)
	}
	var ids []cache.SessionID
	for i, line := range strings.Fields(string(data)) {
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
