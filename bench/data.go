package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

const (
	keyBytes   = 40
	valueBytes = 200
	// ample is a budget that no suite reaches.
	ample = 1 << 40
)

// A partition is the value of every key.
type partition struct {
	Leader   int    `json:"leader"`
	Epoch    int    `json:"epoch"`
	Replicas []int  `json:"replicas"`
	Location string `json:"location"`
}

var codec = cache.JSON[partition]()

// key returns a new string each time, so that no two holders share its bytes.
func key(i int) string { return fmt.Sprintf("tenant/namespace/topic-%07d/part-%04d", i/64, i%64) }

func keys(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = key(i)
	}
	return all
}

// value takes valueBytes as JSON. Its Leader is 1, so that a sum of leaders
// counts the reads that found a value.
var value = func() partition {
	p := partition{Leader: 1, Epoch: 1_000_000, Replicas: []int{1, 2, 3}}
	p.Location = strings.Repeat("x", valueBytes-len(must(json.Marshal(p))))
	return p
}()

var encoded = must(json.Marshal(value))

func decode(data []byte) *partition {
	p := new(partition)
	check(json.Unmarshal(data, p))
	return p
}

// fill writes n keys under prefix.
func fill(ctx context.Context, st store.Store, prefix string, n int, data []byte) {
	var txn store.Txn
	for i := range n {
		txn.Puts = append(txn.Puts, store.Put{Key: prefix + key(i), Value: data})
		if len(txn.Puts) == st.Limits().MaxOps || i == n-1 {
			must(st.Commit(ctx, txn))
			txn.Puts = txn.Puts[:0]
		}
	}
}

// A zipf draws from n keys with the skew 0.99, which math/rand cannot. The
// popular keys are scattered among the rest.
type zipf struct {
	cumulative []float64
	byRank     []int
}

func newZipf(n int) zipf {
	z := zipf{make([]float64, n), seeded(0).Perm(n)}
	sum := 0.0
	for rank := range n {
		sum += math.Pow(float64(rank+1), -0.99)
		z.cumulative[rank] = sum
	}
	return z
}

func (z zipf) draw(r *rand.Rand) int {
	rank, _ := slices.BinarySearch(z.cumulative, r.Float64()*z.cumulative[len(z.cumulative)-1])
	return z.byRank[rank]
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }
