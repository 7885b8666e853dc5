package rpc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// An endpoint can come to lead to another store: its address is reused, its member
// loses its disk, or a backup is restored. A write to that store would be lost, and its
// revisions mean something else. Each of these takes a new connection. So no call
// uses a connection before a check has shown that it continues the client's history.

// A finding is what a check learns of one connection.
type finding struct {
	cluster uint64
	lacks   string // what the client has seen and this store does not have, if anything
}

// checkConns checks the connections on behalf of a call that has met an unchecked one.
// If another call is doing so already, it waits for that instead, however that ends.
func (s *Client) checkConns(ctx context.Context, met *Conn) error {
	select {
	case result := <-s.checks.DoChan("", func() (any, error) { return nil, s.runCheck(ctx, met) }):
		return result.Err
	case <-ctx.Done():
		return nil
	}
}

// runCheck admits the connections that continue the history, and logs the others.
// If none does, it may begin a new history.
func (s *Client) runCheck(ctx context.Context, met *Conn) error {
	s.Avoid(met) // until it passes, since it may be frozen
	h, n := s.History(), s.endpoints()
	known := h.cluster.Load()
	continues := func(a answer[finding]) bool { return a.err == nil && a.reply == finding{cluster: h.cluster.Load()} }
	answers, err := s.examineAll(ctx, h, func(answers []answer[finding]) bool {
		if known == 0 {
			_, votes := commonest(answers)
			return 2*votes > n
		}
		// Nothing else would find out about met, which is avoided and may always be the slowest.
		if !answered(answers, met) { // safeguard: check-waits-for-its-connection
			return false
		}
		return slices.ContainsFunc(answers, continues)
	})
	if len(answers) == 0 || ctx.Err() != nil {
		return err
	}

	id, votes := commonest(answers)
	sameCluster := slices.IndexFunc(answers, func(a answer[finding]) bool { return a.reply.cluster == known })
	next := h
	switch {
	case known == 0 && 2*votes <= len(answers):
		return fmt.Errorf("the endpoints lead to different clusters (%s): list the members of one only", describe(answers))
	case known == 0:
		h.cluster.CompareAndSwap(0, id)
	case slices.ContainsFunc(answers, continues):
	case sameCluster >= 0: // its answer was linearizable, so it speaks for the whole cluster
		next = s.replaceHistory(h, known, "it no longer has "+answers[sameCluster].reply.lacks)
	case votes == n && s.sameAgain(ctx, h, answers):
		next = s.replaceHistory(h, id, fmt.Sprintf("cluster %x has taken the place of %x", id, known))
	default:
		err = fmt.Errorf("%w, %x (%s)", errOnlyForeign, known, describe(answers))
	}
	for _, a := range answers {
		switch {
		case continues(a), next != h && a.reply.cluster == next.cluster.Load():
			a.conn.admit(next)
		case a.reply.cluster == next.cluster.Load():
			s.reject(a.conn, "leads to a cluster that lacks "+a.reply.lacks)
		default:
			s.reject(a.conn, "leads to another cluster", "cluster", formatCluster(a.reply.cluster), "expected", next.Cluster())
		}
	}
	return err
}

// reject keeps calls from c, and logs why the first time.
func (s *Client) reject(c *Conn, why string, attrs ...any) {
	c.history.Store(nil)
	s.Avoid(c)
	c.logRejection.Do(func() {
		s.Log.Error("an endpoint "+why+", and is not used; correct or remove it", append([]any{"endpoint", c.String()}, attrs...)...)
	})
}

// examineAll returns the findings of the connections that answer. If there are
// none, it returns the last failure, if any.
func (s *Client) examineAll(ctx context.Context, h *History, enough func([]answer[finding]) bool) ([]answer[finding], error) {
	examine := func(ctx context.Context, a *Attempt) (finding, error) { return s.examine(ctx, a, h) }
	all, failure := survey(ctx, s, examine, enough)
	var answers []answer[finding]
	for _, a := range all {
		switch {
		case a.conn == nil: // the request was never sent, as when a login is refused
			failure = a.err
		case a.err == nil:
			answers = append(answers, a)
		case unsupported(a.err):
			s.reject(a.conn, "lacks etcd's API", "cause", a.err)
			fallthrough
		default:
			failure = a.err
		}
	}
	if len(answers) > 0 {
		return answers, nil
	}
	return nil, failure
}

// examine compares h with the store behind the connection that takes a. It reads the
// newest key of h, at the revision that wrote it. The read is linearizable, so a
// member that lags cannot raise a false alarm.
//
// It needs no permission. etcd brings the member up to date before it refuses a read,
// and anybody may then get the header that the refusal lacks with an empty transaction.
func (s *Client) examine(ctx context.Context, a *Attempt, h *History) (finding, error) {
	rev, newest := h.seen()
	read := &pb.RangeRequest{Key: []byte{0}, KeysOnly: true}
	if newest.modified != 0 {
		read.Key, read.Revision = []byte(newest.key), int64(newest.modified)
	}
	resp, err := s.KV().Range(ctx, read, a.Options()...)
	header := resp.GetHeader()
	if Is(err, rpctypes.ErrPermissionDenied, rpctypes.ErrCompacted, rpctypes.ErrFutureRev) {
		header, err = s.headerOn(ctx, a.Conn)
	}
	found := finding{cluster: clusterOf(header)}
	if kvs := resp.GetKvs(); resp != nil && read.Revision != 0 && (len(kvs) == 0 || kvs[0].ModRevision != read.Revision) {
		found.lacks = fmt.Sprintf("the write of %q at revision %d", newest.key, newest.modified)
	}
	if Revision(header) < rev { // safeguard: new-connection-has-the-revision
		found.lacks = fmt.Sprintf("revision %d", rev)
	}
	return found, err
}

// headerOn returns the header of a reply from c.
func (s *Client) headerOn(ctx context.Context, c *Conn) (*pb.ResponseHeader, error) {
	for range maxDeclines * s.endpoints() {
		a := &Attempt{client: s, route: new(route), prefer: c, selective: true}
		resp, err := s.KV().Txn(ctx, new(pb.TxnRequest), a.Options()...)
		if !a.Declined() {
			return resp.GetHeader(), err
		}
	}
	return nil, errDeclined
}

// clusterOf returns the cluster ID in h. It is never zero, though a look-alike may have no ID.
func clusterOf(h *pb.ResponseHeader) uint64 { return max(h.GetClusterId(), 1) }

// sameAgain reports whether a second survey meets the same connections. They
// were then all open at once, and are not one endpoint's old and new ones.
func (s *Client) sameAgain(ctx context.Context, h *History, first []answer[finding]) bool {
	second, _ := s.examineAll(ctx, h, nil)
	return !slices.ContainsFunc(first, func(a answer[finding]) bool { return !slices.Contains(second, a) })
}

// commonest returns the cluster ID that most answers give, and how many do.
func commonest(answers []answer[finding]) (id uint64, votes int) {
	counts := map[uint64]int{}
	for _, a := range answers {
		if a.err != nil {
			continue
		}
		counts[a.reply.cluster]++
		if counts[a.reply.cluster] > votes {
			id, votes = a.reply.cluster, counts[a.reply.cluster]
		}
	}
	return id, votes
}

func describe(answers []answer[finding]) string {
	var parts []string
	for _, a := range answers {
		parts = append(parts, fmt.Sprintf("%s leads to %x", a.conn, a.reply.cluster))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}
