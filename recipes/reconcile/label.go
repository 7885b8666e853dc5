package reconcile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

const (
	labelFile = ".reconcile.json"
	maxHint   = 64
)

// A label is the file that says whose directory it is in.
type label struct {
	record.Header
	Key     string         `json:"key"` // escaped, since a key need not be UTF-8
	Created cache.Revision `json:"created"`
	Next    cache.Revision `json:"next,omitempty"` // the incarnation that it is being renamed for
}

var labelCodec = record.Codec[label]()

// dirName returns the name of id's directory; the mapping will never change. It
// is short, lower-case ASCII, so no file system folds or refuses it. The hash
// tells keys apart, and the hint before it is for people.
func dirName(id ID) string {
	hint := []byte(id.Key[:min(len(id.Key), maxHint)])
	for i, c := range hint {
		switch {
		case 'A' <= c && c <= 'Z':
			hint[i] += 'a' - 'A'
		case (c < 'a' || c > 'z') && (c < '0' || c > '9'):
			hint[i] = '_'
		}
	}
	sum := sha256.Sum256([]byte(id.Key))
	return fmt.Sprintf("%s-%x-%d", hint, sum[:16], id.Created)
}

func writeLabel(path string, id ID, next cache.Revision) error {
	data, err := labelCodec.Encode(labelFile, label{Key: cache.Escape(id.Key), Created: id.Created, Next: next}, nil)
	if err != nil {
		return err
	}
	return writeSynced(path, data)
}

// identify returns whose directory path is. ok is false unless it is a real
// directory with a label that agrees with its name. A failure to read says
// nothing about the label, and is an error.
func identify(path string) (id ID, ok bool, err error) {
	file := filepath.Join(path, labelFile)
	if is, err := hasType(path, fs.ModeDir); !is {
		return ID{}, false, err
	}
	if is, err := hasType(file, 0); !is {
		return ID{}, false, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return ID{}, false, err
	}
	l, badLabel := labelCodec.Decode(labelFile, data)
	key, badKey := cache.Unescape(l.Key)
	id = ID{key, l.Created}
	if next := (ID{key, l.Next}); dirName(next) == filepath.Base(path) {
		id = next
	}
	return id, badLabel == nil && badKey == nil && id.Created > 0 && dirName(id) == filepath.Base(path), nil
}

// hasType reports whether path itself, not a link's target, exists with a type.
func hasType(path string, want fs.FileMode) (bool, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && info.Mode().Type() == want, err
}
