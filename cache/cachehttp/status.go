package cachehttp

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/metacache/metacache/cache"
)

// A status is all that the page shows. Programs read it as JSON, so its fields
// may only be added to.
type status struct {
	Prefix          string         `json:"prefix"`
	Ready           bool           `json:"ready"`
	Error           string         `json:"error,omitempty"`
	Stale           bool           `json:"stale"`
	Reloading       bool           `json:"reloading"`
	Offline         bool           `json:"offline,omitempty"`
	Refused         bool           `json:"refused,omitempty"`
	Checkpoint      *checkpoint    `json:"checkpoint,omitempty"` // nil if there has been none
	ConfirmationAge float64        `json:"confirmationAgeSeconds"`
	MaxStaleness    float64        `json:"maxStalenessSeconds"`
	Revision        cache.Revision `json:"revision"`
	Bytes           int64          `json:"bytes"`
	MaxBytes        int64          `json:"maxBytes"`
	Reloads         uint64         `json:"reloads"`
	Restores        uint64         `json:"restores"`
	Conflicts       uint64         `json:"conflicts"`
	Audited         uint64         `json:"audited"`
	Mismatched      uint64         `json:"mismatched"`
	Subscribers     int            `json:"subscribers"`
	SubscriberLag   int64          `json:"subscriberLag"`
	Collections     []collection   `json:"collections"`
	Transitions     []transition   `json:"transitions"` // newest first
}

type checkpoint struct {
	Revision   cache.Revision `json:"revision"`
	Age        *float64       `json:"ageSeconds"` // nil if there is none now
	ReadError  string         `json:"readError,omitempty"`
	WriteError string         `json:"writeError,omitempty"`
}

type collection struct {
	Prefix     string      `json:"prefix"`
	Kind       string      `json:"kind"`
	Error      string      `json:"error,omitempty"`
	Entries    int         `json:"entries"`
	Bytes      int64       `json:"bytes"`
	Hits       uint64      `json:"hits"`
	Misses     uint64      `json:"misses"`
	HitRatio   *float64    `json:"hitRatio"` // nil before the first read
	Evictions  uint64      `json:"evictions"`
	Broken     int         `json:"broken"`
	BrokenKeys []brokenKey `json:"brokenKeys"`
}

type brokenKey struct {
	Key      string         `json:"key"`
	Modified cache.Revision `json:"modified"`
}

type transition struct {
	Time     time.Time            `json:"time"`
	Kind     cache.TransitionKind `json:"kind"`
	Revision cache.Revision       `json:"revision"`
	Cause    string               `json:"cause"`
}

func newStatus(s cache.Stats) status {
	err := whyNotReady(s)
	out := status{
		Prefix: text(s.Prefix), Ready: err == nil, Error: message(err), Stale: s.Stale, Reloading: s.Reloading, Offline: s.Offline, Refused: s.Refused,
		ConfirmationAge: time.Since(s.Confirmed).Seconds(), MaxStaleness: s.MaxStaleness.Seconds(),
		Revision: s.Revision, Bytes: s.Bytes, MaxBytes: s.MaxBytes,
		Reloads: s.Reloads, Restores: s.Restores, Conflicts: s.Conflicts, Subscribers: s.Subscribers, SubscriberLag: s.SubscriberLag,
		Audited: s.Audited, Mismatched: s.Mismatched,
		Collections: []collection{}, Transitions: []transition{},
	}
	if s.Confirmed.IsZero() { // offline, with no checkpoint
		out.ConfirmationAge = -1
	}
	if c := s.Checkpoint; !c.Written.IsZero() || c.Errors > 0 {
		out.Checkpoint = &checkpoint{Revision: c.Revision, ReadError: message(c.ReadErr), WriteError: message(c.WriteErr)}
		if !c.Written.IsZero() {
			out.Checkpoint.Age = new(time.Since(c.Written).Seconds())
		}
	}
	for _, col := range s.Collections {
		out.Collections = append(out.Collections, newCollection(col))
	}
	for _, t := range slices.Backward(s.Transitions) {
		out.Transitions = append(out.Transitions, transition{t.Time.UTC(), t.Kind, t.Revision, message(t.Cause)})
	}
	return out
}

func newCollection(s cache.CollectionStats) collection {
	out := collection{
		Prefix: text(s.Prefix), Kind: "map", Error: message(s.Err), Entries: s.Entries, Bytes: s.Bytes,
		Hits: s.Hits, Misses: s.Misses, Evictions: s.Evictions, Broken: s.Broken, BrokenKeys: []brokenKey{},
	}
	if s.Mirror {
		out.Kind = "mirror"
	}
	if reads := s.Hits + s.Misses; reads > 0 {
		out.HitRatio = new(float64(s.Hits) / float64(reads))
	}
	for _, err := range s.BrokenKeys {
		out.BrokenKeys = append(out.BrokenKeys, brokenKey{text(err.Key), err.Modified})
	}
	return out
}

// Broken returns how many entries are broken in all collections.
func (s status) Broken() (n int) {
	for _, col := range s.Collections {
		n += col.Broken
	}
	return n
}

// text returns key as it is if a person can read it so. Otherwise it returns a Go
// string literal, followed by "..." if the key is cut short.
func text(key string) string {
	const maxBytes = 512
	if len(key) > maxBytes {
		return strconv.Quote(key[:maxBytes]) + "..."
	}
	hidden := func(r rune) bool { return !strconv.IsPrint(r) }
	if !utf8.ValidString(key) || strings.ContainsFunc(key, hidden) || strings.HasPrefix(key, `"`) || strings.TrimSpace(key) != key {
		return strconv.Quote(key)
	}
	return key
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprint(bytes, " B")
	}
	n, unit := float64(bytes)/1024, "KMGTPE"
	for ; n >= 1024; unit = unit[1:] {
		n /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", n, unit[0])
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Millisecond)
}

func percent(ratio *float64) string {
	if ratio == nil {
		return "no reads"
	}
	return fmt.Sprintf("%.1f%%", 100**ratio)
}
