package wire

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func frame(e encoder) []byte { return encoder(nil).bytes(e) }

func reply(xid int32, zxid int64) encoder { return encoder(nil).int32(xid).int64(zxid).int32(0) }

var (
	greeting = frame(encoder(nil).int32(0).int32(4000).int64(7).bytes(make([]byte, 16)))
	event    = frame(reply(xidEvent, -1).int32(int32(Changed)).int32(3).string("/a"))
	stat     = encoder(nil).int64(1).int64(2).int64(0).int64(0).int32(3).int32(0).int32(0).int64(4).int32(0).int32(5).int64(0)
	// results has one with null data, one with empty data, a listing and an error.
	results = frame(bytes.Join([][]byte{
		reply(1, 9),
		encoder(nil).multiHeader(opGetData, false).bytes(nil), stat,
		encoder(nil).multiHeader(opGetData, false).bytes([]byte{}), stat,
		encoder(nil).multiHeader(opGetChildren, false).int32(2).string("x").string("y"),
		encoder(nil).multiHeader(opError, false).int32(int32(NoNode)).multiHeader(opError, true),
	}, nil))
)

// exchange reads four nodes from a server that answers with stream, and then hangs up.
func exchange(stream []byte, onEvent func(Event), onReply func(Reply)) (Reply, error) {
	client, server := net.Pipe()
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		defer server.Close()
		// If the client hangs up, the rest fails at once.
		_, _ = readFrame(server, nil, 1024)
		_, _ = server.Write(greeting)
		_, _ = readFrame(server, nil, 1024)
		_, _ = server.Write(stream)
	}()
	c, err := Open(context.Background(), client, Session{Timeout: time.Second}, time.Minute, onEvent)
	if err != nil {
		return Reply{}, err
	}
	defer c.Close()
	return c.Do(context.Background(), GetData([]string{"/a", "/b", "/c", "/d"}), onReply)
}

// connect opens a connection to a server that greets it and then runs serve.
// Servers here ignore their errors, since the client fails if they do.
func connect(t *testing.T, serve func(server net.Conn)) *Conn {
	t.Helper()
	client, server := net.Pipe()
	go func() {
		_, _ = readFrame(server, nil, 1024)
		_, _ = server.Write(greeting)
		serve(server)
	}()
	c, err := Open(t.Context(), client, Session{Timeout: time.Second}, time.Second, nil)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestEventsAndRepliesKeepTheirOrder(t *testing.T) {
	var seen []any
	r, err := exchange(append(bytes.Clone(event), results...), func(ev Event) { seen = append(seen, ev) }, func(r Reply) { seen = append(seen, r.Zxid) })
	require.NoError(t, err)
	require.Equal(t, []any{Event{Changed, "/a"}, int64(9)}, seen)
	want := Stat{Czxid: 1, Mzxid: 2, Version: 3, Owner: 4, Children: 5}
	require.Equal(t, []Result{{Stat: want}, {Data: []byte{}, Stat: want}, {Children: []string{"x", "y"}}, {Code: NoNode}}, r.Results)
}

func TestBrokenMessages(t *testing.T) {
	for want, stream := range map[string][]byte{
		"the limit is 2147483647":  encoder(nil).int32(-1),
		"not the oldest in flight": frame(reply(2, 1)),
		"0 results for 4":          frame(reply(1, 1).multiHeader(opError, true)),
		"unknown type 99":          frame(reply(1, 1).multiHeader(99, false)),
		"a field of -2 bytes":      frame(reply(1, 1).multiHeader(opGetData, false).int32(-2)),
		"a field of 4 bytes":       frame(reply(1, 1).multiHeader(opGetChildren, false).int32(1 << 30)),
	} {
		_, err := exchange(stream, nil, nil)
		require.ErrorIs(t, err, ErrProtocol)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, ErrNotSent)
	}
}

func TestOnlyAServerThatOwesAReplyMustSpeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, func(server net.Conn) { _, _ = io.Copy(io.Discard, server) })
		time.Sleep(time.Hour)
		require.NoError(t, c.Err())

		began := time.Now()
		_, err := c.Do(t.Context(), Ping(), nil)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, time.Second, time.Since(began))
		_, err = c.Do(t.Context(), Ping(), nil)
		require.ErrorIs(t, err, ErrNotSent)
	})
}

// The server answers each request only once another has come, as in ZOOKEEPER-4537.
func TestAServerThatSleepsOnARequestIsWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, func(server net.Conn) {
			for xid := int32(1); ; xid++ {
				_, _ = readFrame(server, nil, 1024)
				if _, err := readFrame(server, nil, 1024); err != nil {
					return
				}
				_, _ = server.Write(append(frame(reply(xid, 9)), frame(reply(xidPing, 9))...))
			}
		})
		for range 3 {
			began := time.Now()
			r, err := c.Do(t.Context(), WatchTree("/a"), nil)
			require.NoError(t, err)
			require.EqualValues(t, 9, r.Zxid)
			require.Equal(t, 100*time.Millisecond, time.Since(began))
			time.Sleep(time.Hour)
		}
	})
}

// A ping that led to another would keep a lease alive for ever, and a server answers logins ahead of pings.
func TestNeitherALatePingNorALoginLeadsToAPing(t *testing.T) {
	const roundTrip = 500 * time.Millisecond
	for name, tc := range map[string]struct {
		request Request
		want    int
	}{"requests": {WatchTree("/a"), 5}, "logins": {Request{op: opAuth}, 2}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requests := make(chan int)
				c := connect(t, func(server net.Conn) {
					for n := 0; ; n++ {
						request, err := readFrame(server, nil, 1024)
						if err != nil {
							requests <- n
							return
						}
						xid := (&decoder{rest: request}).int32()
						delay := roundTrip + time.Duration(n)*time.Millisecond // so that no reply falls on a deadline
						time.AfterFunc(delay, func() { _, _ = server.Write(frame(reply(xid, 9))) })
					}
				})
				c.Send(tc.request, nil)
				time.Sleep(roundTrip / 2)
				c.Send(tc.request, nil)
				time.Sleep(time.Minute)
				require.NoError(t, c.Err())
				c.Close()
				require.Equal(t, tc.want, <-requests)
			})
		})
	}
}

// Whatever a server sends, the client neither panics nor hangs, and a reply that it
// accepts has a result for each operation and holds no more than was sent.
func FuzzServerStream(f *testing.F) {
	f.Add(results)
	f.Add(append(bytes.Clone(event), results...))
	f.Add(greeting)
	f.Add(frame(reply(1, 1).multiHeader(opCreate2, false).string("/a")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		(&decoder{rest: stream}).session()
		r, err := exchange(stream, func(Event) {}, nil)
		if err != nil {
			return
		}
		require.Len(t, r.Results, 4)
		held := 0
		for _, result := range r.Results {
			held += len(result.Data) + 4*len(result.Children)
		}
		require.Less(t, held, len(stream))
	})
}
