package rpc

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/store"
)

// identity is which cluster a client talks to.
//
// An endpoint can come to lead to another cluster: an address is reused, or a
// member that lost its disk starts a cluster of its own. Its revisions mean
// nothing here, and a write to it would be lost. So every reply's cluster ID is
// checked, and a connection that shows another is not used. The ID changes only
// when all endpoints agree on a new one, as after a restore into a new cluster.
type identity struct {
	id atomic.Uint64 // zero before the first contact

	mu      sync.Mutex
	running chan struct{} // closed when the identify in progress ends; nil if none is
}

// A trust says which connections an attempt may use.
type trust uint8

const (
	unlessForeign trust = iota // all but those that have shown another cluster's ID
	onlyIfKnown                // those that have shown the known ID
	anyCluster
)

// Cluster returns the ID of the cluster, or zero if none has answered yet.
func (s *Client) Cluster() uint64 { return s.cluster.id.Load() }

// FormatCluster writes a cluster ID as etcd does.
func FormatCluster(id uint64) string { return strconv.FormatUint(id, 16) }

// Replaced returns the error for work that began on the cluster old, and has met the cluster now.
func Replaced(old, now uint64) error {
	return fmt.Errorf("%w: cluster %x has taken the place of %x", store.ErrRestored, now, old)
}

// needsFirstContact reports whether the endpoints have yet to be compared. The
// cluster of a lone endpoint is simply the one that answers first.
func (s *Client) needsFirstContact() bool { return s.Cluster() == 0 && s.endpoints() > 1 }

func (s *Client) trusts(c *Conn, t trust) bool {
	known, shown := s.Cluster(), c.cluster.Load()
	return shown == known || known == 0 || t == anyCluster || t == unlessForeign && shown == 0
}

// fromKnownCluster notes the cluster that h names, and reports whether it is the known one.
func (s *Client) fromKnownCluster(c *Conn, h *pb.ResponseHeader) bool {
	id := h.GetClusterId()
	if id == 0 || c == nil {
		return true
	}
	if s.Cluster() == 0 {
		s.cluster.id.CompareAndSwap(0, id)
	}
	s.noteCluster(c, id)
	return id == s.Cluster()
}

// noteCluster records that c leads to the cluster id, and logs once if that is the wrong one.
func (s *Client) noteCluster(c *Conn, id uint64) {
	if c.cluster.Load() != id && c.cluster.Swap(id) != id && id != s.Cluster() {
		s.Log.Error("an etcd endpoint leads to another cluster, and is not used; correct or remove it",
			"endpoint", c.String(), "cluster", FormatCluster(id), "expected", FormatCluster(s.Cluster()))
	}
}

// noteRefusal logs once if err, with which c refused to name its cluster, shows that it leads to none.
func (s *Client) noteRefusal(c *Conn, err error) {
	if c != nil && unsupported(err) && c.cluster.Load() == 0 && !c.notEtcd.Swap(true) {
		s.Log.Error("an endpoint lacks etcd's API, and is not used; correct or remove it", "endpoint", c.String(), "cause", err)
	}
}

// identify asks the connections which cluster each leads to. If another call is
// doing so already, it waits for that instead. suspect, if set, is a connection
// whose answer is waited for: it is about to be avoided, so nothing else would
// find out and log that it leads to another cluster.
func (s *Client) identify(ctx context.Context, suspect *Conn) error {
	cl := &s.cluster
	cl.mu.Lock()
	running := cl.running
	if running == nil {
		cl.running = make(chan struct{})
	}
	cl.mu.Unlock()
	if running != nil {
		select {
		case <-running:
			if suspect != nil && suspect.cluster.Load() == 0 {
				return s.identify(ctx, suspect)
			}
		case <-ctx.Done():
		}
		return nil
	}
	defer func() {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		close(cl.running)
		cl.running = nil
	}()

	answers, err := s.surveyClusters(ctx, suspect)
	if len(answers) == 0 || ctx.Err() != nil {
		return err
	}
	known, n := s.Cluster(), s.endpoints()
	switch id, votes := commonest(answers); {
	case known == 0 && 2*votes <= len(answers):
		return fmt.Errorf("the endpoints lead to different clusters (%s): list the members of one only", describe(answers))
	case known == 0:
		cl.id.CompareAndSwap(0, id)
	case id != known && votes == n && s.sameAgain(ctx, answers):
		cl.id.Store(id)
		s.Log.Warn("every etcd endpoint now leads to another cluster, which is taken for a restore",
			"cluster", FormatCluster(id), "previous", FormatCluster(known))
	}
	for _, a := range answers {
		s.noteCluster(a.conn, a.reply)
	}
	if !slices.ContainsFunc(answers, func(a answer[uint64]) bool { return a.reply == s.Cluster() }) {
		return fmt.Errorf("%w, %x (%s)", errOnlyForeign, known, describe(answers))
	}
	return nil
}

// surveyClusters returns the cluster IDs of the connections that give one. If
// there are none, it returns the last failure, if any.
func (s *Client) surveyClusters(ctx context.Context, suspect *Conn) ([]answer[uint64], error) {
	known, n := s.Cluster(), s.endpoints()
	answers, failure := survey(ctx, s, func(ctx context.Context, a *Attempt) (uint64, error) {
		// Any user may list the members, and a member answers by itself.
		resp, err := pb.NewClusterClient(s.Etcd.ActiveConnection()).MemberList(ctx, &pb.MemberListRequest{}, a.Options()...)
		return max(resp.GetHeader().GetClusterId(), 1), err // a look-alike may have no ID
	}, func(answers []answer[uint64]) bool {
		if known == 0 {
			_, votes := commonest(answers)
			return 2*votes > n
		}
		if suspect != nil {
			return slices.ContainsFunc(answers, func(a answer[uint64]) bool { return a.conn == suspect }) &&
				slices.ContainsFunc(answers, func(a answer[uint64]) bool { return a.err == nil && a.reply == known })
		}
		last := answers[len(answers)-1] // one more usable connection is all that the caller needs
		return last.err == nil && last.reply == known && last.conn.cluster.Load() != known
	})
	return slices.DeleteFunc(answers, func(a answer[uint64]) bool {
		if a.err != nil {
			failure = a.err
			s.noteRefusal(a.conn, a.err)
		}
		return a.err != nil
	}), failure
}

// sameAgain reports whether a second survey meets the same connections. They
// were then all open at once, and are not one endpoint's old and new ones.
func (s *Client) sameAgain(ctx context.Context, first []answer[uint64]) bool {
	second, _ := s.surveyClusters(ctx, nil)
	return !slices.ContainsFunc(first, func(a answer[uint64]) bool { return !slices.Contains(second, a) })
}

// commonest returns the ID that most answers give, and how many do.
func commonest(answers []answer[uint64]) (id uint64, votes int) {
	counts := map[uint64]int{}
	for _, a := range answers {
		if a.err != nil {
			continue
		}
		if counts[a.reply]++; counts[a.reply] > votes {
			id, votes = a.reply, counts[a.reply]
		}
	}
	return id, votes
}

func describe(answers []answer[uint64]) string {
	var parts []string
	for _, a := range answers {
		parts = append(parts, fmt.Sprintf("%s leads to %x", a.conn, a.reply))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}
