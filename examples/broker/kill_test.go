package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// A load sends requests to random brokers, some of which are dead.
type load struct {
	*cluster
	ctx  context.Context
	stop context.Context
	rng  *rand.Rand
}

// send repeats a request until a broker gives a verdict.
func send[Out any](l load, line, body string) (out Out, verdict error) {
	err := until(l.ctx, func() error {
		out, verdict = call[Out](l.ctx, l.nodes[l.rng.IntN(len(l.nodes))], line, body)
		if code := statusCode(verdict); code == 0 || code >= http.StatusServiceUnavailable {
			return verdict
		}
		return nil
	})
	if err != nil {
		return out, err
	}
	return out, verdict
}

func recordsOf(partition int) string {
	return fmt.Sprintf(" /databases/d/tables/log/partitions/%d/records", partition)
}

// write returns the records that were acknowledged, in order.
func (l load) write(name string, partition int) (acked []string, _ error) {
	b, err := send[batch](l, "POST /writers/"+name, "")
	for ; err == nil && l.stop.Err() == nil; b.Sequence++ {
		b.Records = nil
		for i := range l.rng.IntN(3) {
			b.Records = append(b.Records, fmt.Sprint(name, " ", b.Sequence, " ", i))
		}
		if _, err = send[appended](l, "POST"+recordsOf(partition), b.String()); err == nil {
			acked = append(acked, b.Records...)
			_, err = send[fetched](l, fmt.Sprint("GET", recordsOf(partition), "?limit=5&offset=", len(acked)), "")
		}
	}
	return acked, err
}

// churn creates and drops tables, so that brokers die with work on disk.
func (l load) churn() (rounds int, _ error) {
	for ; l.stop.Err() == nil; rounds++ {
		method := []string{"PUT", "DELETE"}[l.rng.IntN(2)]
		body := map[string]string{"PUT": `{"partitions":2}`}[method]
		_, err := send[none](l, fmt.Sprint(method, " /databases/d/tables/t", l.rng.IntN(3)), body)
		if code := statusCode(err); code != http.StatusOK && code != http.StatusConflict && code != http.StatusNotFound {
			return rounds, err
		}
	}
	return rounds, nil
}

// At full size this kills brokers 100 times.
func TestSIGKILLLosesNothingAndLeavesNoOrphan(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, "-allow-mass-removal")
	stop, stopLoad := context.WithCancel(ctx)
	defer stopLoad()
	loadOf := func(seed uint64) load { return load{c, ctx, stop, rand.New(rand.NewPCG(seed, 0))} }
	l := loadOf(0)
	must(send[none](l, "PUT /databases/d", ""))
	must(send[none](l, "PUT /databases/d/tables/log", `{"partitions":2}`))
	for _, n := range c.nodes {
		must(call[status](ctx, n, "GET /status?sync", ""))
	}
	var writers [4]func() ([]string, error)
	for i := range writers {
		writers[i] = testbed.Go(func() ([]string, error) { return loadOf(uint64(1+i)).write(fmt.Sprint("w", i), i%2) })
	}
	churned := testbed.Go(loadOf(9).churn)

	kills, startUp := testbed.Size(8, 100), 100*time.Millisecond
	pause := func(most time.Duration) { <-time.After(time.Duration(l.rng.Int64N(int64(most)))) }
	for range kills {
		pause(300 * time.Millisecond)
		n := c.nodes[l.rng.IntN(len(c.nodes))]
		n.kill()
		if l.rng.IntN(3) == 0 { // and once more while it starts
			must(n.spawn())
			pause(startUp)
			n.kill()
		}
		began := time.Now()
		require.NoError(t, n.start())
		startUp = time.Since(began)
	}
	stopLoad()

	acked, total := map[string][]string{}, 0
	for i, w := range writers {
		acked[fmt.Sprint("w", i)] = must(w())
		total += len(acked[fmt.Sprint("w", i)])
	}
	require.Positive(t, total)
	churn := must(churned())
	tables := must(send[[]string](l, "GET /databases/d/tables?sync", ""))
	for _, n := range c.nodes {
		stored := map[string][]string{}
		for partition := range 2 {
			for offset, end := int64(0), int64(1); offset < end; offset += 1000 {
				page := must(call[fetched](ctx, n, fmt.Sprint("GET", recordsOf(partition), "?sync&limit=1000&offset=", offset), ""))
				for _, record := range page.Records {
					stored[record[:2]] = append(stored[record[:2]], record)
				}
				end = page.End
			}
		}
		require.Equal(t, acked, stored, n.id)
		require.NoError(t, until(ctx, func() error {
			if dirs, err := n.partitionDirs(); err != nil || dirs != 2*len(tables) {
				return fmt.Errorf("%s has %d directories for %d partitions (%v)", n.id, dirs, 2*len(tables), err) //nolint:errorlint // err may be nil
			}
			return nil
		}))
	}
	t.Log(figure.New("Three brokers under load, killed with SIGKILL, one time in three once more while starting",
		"%v kills; %v acknowledged records, none lost or doubled; %v creates and drops, no orphan; every restart succeeded", kills, total, churn))
}
