package cmdlog

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// An ID names one command. It holds the command's place in the log and 64
// random bits, both fixed when the command is appended, so it is not given out
// again after a compaction, or even after a restore of the store.
//
// IDs can be compared with ==, and kept in a state as text. The zero ID names no
// command.
type ID struct {
	seq, nonce uint64
}

// String returns a form such as "12-00c0ffee5eed1e55", which is safe in keys and
// file names and will never change.
func (id ID) String() string { return fmt.Sprintf("%d-%016x", id.seq, id.nonce) }

// MarshalText returns what [ID.String] does.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText accepts only what [ID.String] returns.
func (id *ID) UnmarshalText(text []byte) error {
	before, after, _ := strings.Cut(string(text), "-")
	seq, seqErr := strconv.ParseUint(before, 10, 64)
	nonce, nonceErr := strconv.ParseUint(after, 16, 64)
	parsed := ID{seq, nonce}
	if seqErr != nil || nonceErr != nil || parsed.String() != string(text) {
		return fmt.Errorf("%q is not the id of a command", text)
	}
	*id = parsed
	return nil
}

func (id ID) next() ID { return ID{seq: id.seq + 1, nonce: rand.Uint64()} }

// sortable returns a key segment whose order is that of the log.
func (id ID) sortable() string { return fmt.Sprintf("%020d-%016x", id.seq, id.nonce) }
