package jsoncodec_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

func TestR12_AnElementThatNothingIdentifiesIsNotEdited(t *testing.T) {
	type node struct {
		Host string `json:"host"`
	}
	type pool struct {
		Nodes []node `json:"nodes"`
	}
	const stored = `{"nodes":[{"host":"w","lane":"live"}]}`
	ctx := t.Context()
	c, err := cache.Open(ctx, memory.New(), "/")
	require.NoError(t, err)
	defer c.Close()
	texts, err := cache.NewMap(c, "", cache.String())
	require.NoError(t, err)
	pools, err := cache.NewMap(c, "", cache.JSON[pool]())
	require.NoError(t, err)
	requireStored := func(want string) {
		e, err := texts.Get(ctx, "p")
		require.NoError(t, err)
		require.Equal(t, want, e.Value())
	}
	_, err = texts.Put(ctx, "p", stored)
	require.NoError(t, err)

	replace := func(p pool) (pool, error) { p.Nodes[0] = node{Host: "x"}; return p, nil }
	_, err = pools.Update(ctx, "p", replace)
	require.ErrorContains(t, err, "$.nodes[0].lane")
	require.ErrorContains(t, err, "cache.Replace")
	requireStored(stored)

	_, err = pools.Update(ctx, "p", replace, cache.Replace())
	require.NoError(t, err)
	requireStored(`{"nodes":[{"host":"x"}]}`)
}

// edit stores next, which has only known members, over prev.
func edit[T any](t *testing.T, prev, next string) (string, error) {
	var v T
	require.NoError(t, json.Unmarshal([]byte(next), &v))
	data, err := cache.JSON[T]().Encode("k", v, []byte(prev))
	return string(data), err
}

type server struct {
	Host string   `json:"host,omitempty"`
	Port int      `json:"port,omitempty"`
	Up   bool     `json:"up,omitempty"`
	Tags []string `json:"tags,omitempty"`
}

type ranked struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
}

type partition struct {
	Topic  string `json:"topic,omitempty"`
	Number int    `json:"n"`
	Leader int    `json:"leader"`
}

type member struct {
	Role string `json:"role"`
	ID   int    `json:"id"`
}

type named struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
	UID  string `json:"uid,omitempty"`
	Port int    `json:"port,omitempty"`
}

type object struct {
	Meta struct {
		UID string `json:"uid"`
		Gen int    `json:"gen"`
	} `json:"meta"`
}

type editor func(t *testing.T, prev, next string) (string, error)

func TestR12_WhatProvesNothingIsRefused(t *testing.T) {
	servers, ranks := edit[[]server], edit[[]ranked]
	for name, tc := range map[string]struct {
		edit             editor
		prev, next, path string
	}{
		"every member":          {servers, `[{"host":"a","port":1,"x":1}]`, `[{"host":"b","port":2}]`, "$[0].x"},
		"another ID":            {edit[[]named], `[{"id":"w","port":80,"x":1}]`, `[{"id":"x","port":80}]`, "$[0].x"},
		"another ID, same name": {edit[[]named], `[{"id":"w","name":"a","x":1}]`, `[{"id":"x","name":"a"}]`, "$[0].x"},
		"another name":          {edit[[]named], `[{"name":"a","port":1,"x":1},{"name":"a","port":2}]`, `[{"name":"b","port":1},{"name":"a","port":2}]`, "$[0].x"},
		"renamed and sorted":    {servers, `[{"host":"a","port":80,"x":1},{"host":"m","port":80}]`, `[{"host":"m","port":80},{"host":"z","port":80}]`, "$[0].x"},
		"a shared member":       {servers, `[{"host":"a","port":1},{"host":"b","port":1,"x":1}]`, `[{"host":"a","port":1},{"host":"c","port":1}]`, "$[1].x"},
		"shared by new ones":    {servers, `[{"host":"a","port":1,"x":1}]`, `[{"host":"b","port":1},{"host":"c","port":1}]`, "$[0].x"},
		"a boolean":             {servers, `[{"host":"a","up":true,"x":1}]`, `[{"host":"b","up":true}]`, "$[0].x"},
		"a zero":                {ranks, `[{"rank":0,"host":"a","x":1}]`, `[{"host":"b"}]`, "$[0].x"},
		"the only zero":         {ranks, `[{"rank":0,"host":"a","x":1},{"rank":5,"host":"b"}]`, `[{"host":"c"},{"rank":5,"host":"b"}]`, "$[0].x"},
		"a port given away":     {servers, `[{"host":"a","port":1,"x":1},{"host":"b","port":2}]`, `[{"host":"b","port":2},{"host":"c","port":1}]`, "$[0].x"},
		"fewer, and all new":    {servers, `[{"host":"a"},{"host":"b","x":1}]`, `[{"host":"c"}]`, "$[1].x"},
		"replaced and extended": {servers, `[{"host":"a","x":1},{"host":"b"}]`, `[{"host":"c"},{"host":"b"},{"host":"d"}]`, "$[0].x"},
		"one of twins removed":  {servers, `[{"host":"a","x":1},{"host":"a","x":2}]`, `[{"host":"a"}]`, "$[0].x"},
		"one of twins edited":   {servers, `[{"host":"a"},{"host":"a","x":2}]`, `[{"host":"a"},{"host":"a","port":1}]`, "$[1].x"},
		"further down":          {edit[[]object], `[{"meta":{"uid":"a","x":1}}]`, `[{"meta":{"uid":"b"}}]`, "$[0].meta.x"},
		"a Go array":            {edit[[1]server], `[{"host":"a","x":1}]`, `[{"host":"b"}]`, "$[0].x"},
		"pointers":              {edit[[]*server], `[{"host":"a","x":1}]`, `[{"host":"b"}]`, "$[0].x"},
		"a list in a list":      {edit[[][]server], `[[{"host":"a","x":1}]]`, `[[{"host":"b"}]]`, "$[0][0].x"},
		"a list in a map":       {edit[map[string][]server], `{"k":[{"host":"a","x":1}]}`, `{"k":[{"host":"b"}]}`, "$.k[0].x"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := tc.edit(t, tc.prev, tc.next)
			require.ErrorContains(t, err, tc.path+":", "wrote %s", got)
		})
	}
}

func TestR12_EverydayEditsKeepUnknownFields(t *testing.T) {
	servers, partitions := edit[[]server], edit[[]partition]
	const two = `[{"host":"a","port":1,"x":"a"},{"host":"b","port":2,"x":"b"}]`
	const numbered = `[{"n":0,"leader":1,"x":0},{"n":1,"leader":2,"x":1}]`
	for name, tc := range map[string]struct {
		edit       editor
		prev, want string // the new value is what the type reads of want
	}{
		"a member":          {servers, two, `[{"host":"a","port":9,"x":"a"},{"host":"b","port":2,"x":"b"}]`},
		"the name":          {servers, two, `[{"host":"c","port":1,"x":"a"},{"host":"b","port":2,"x":"b"}]`},
		"appended":          {servers, two, `[{"host":"a","port":1,"x":"a"},{"host":"b","port":2,"x":"b"},{"host":"c","port":1}]`},
		"removed":           {servers, two, `[{"host":"b","port":2,"x":"b"}]`},
		"cleared":           {servers, two, `[]`},
		"a sliding window":  {servers, `[{"host":"a"},{"host":"b","x":"b"}]`, `[{"host":"b","x":"b"},{"host":"c"}]`},
		"renamed, same ID":  {edit[[]named], `[{"id":"1","name":"a","x":1}]`, `[{"id":"1","name":"b","x":1}]`},
		"renamed, same UID": {edit[[]named], `[{"name":"a","uid":"u","x":1}]`, `[{"name":"b","uid":"u","x":1}]`},
		"given a name":      {edit[[]named], `[{"name":"","port":80,"x":1}]`, `[{"name":"b","port":80,"x":1}]`},
		"edited and sorted": {servers, two, `[{"host":"b","port":2,"x":"b"},{"host":"a","port":3,"x":"a"}]`},
		"values swapped":    {servers, two, `[{"host":"a","port":2,"x":"a"},{"host":"b","port":1,"x":"b"}]`},
		"all raised":        {servers, two, `[{"host":"a","port":2,"x":"a"},{"host":"b","port":3,"x":"b"}]`},
		"a nested list":     {servers, `[{"host":"a","tags":["t"],"x":1}]`, `[{"host":"a","tags":["t","u"],"x":1}]`},
		"nothing unknown":   {servers, `[{"host":"a","x":1},{"HOST":"b","port":0}]`, `[{"host":"a","x":1},{"HOST":"c","port":0}]`},
		"identical twins":   {servers, `[{"host":"a","x":1},{"host":"a","x":1}]`, `[{"host":"a","x":1}]`},
		"number zero":       {partitions, numbered, `[{"n":0,"leader":3,"x":0},{"n":1,"leader":2,"x":1}]`},
		"leaders swapped":   {partitions, numbered, `[{"n":0,"leader":2,"x":0},{"n":1,"leader":1,"x":1}]`},
		"a two-part name": {
			partitions,
			`[{"topic":"s","n":0,"leader":1,"x":0},{"topic":"s","n":1,"leader":1,"x":1},{"topic":"t","n":0,"leader":1,"x":2}]`,
			`[{"topic":"s","n":0,"leader":2,"x":0},{"topic":"s","n":1,"leader":1,"x":1},{"topic":"t","n":0,"leader":2,"x":2}]`,
		},
		"an ID outranks position": {
			edit[[]member],
			`[{"role":"lead","id":0,"x":0},{"role":"follow","id":7,"x":7}]`,
			`[{"role":"lead","id":7,"x":7},{"role":"follow","id":0,"x":0}]`,
		},
		"a nested name": {edit[[]object], `[{"meta":{"uid":"a","gen":1},"x":1}]`, `[{"meta":{"uid":"a","gen":2},"x":1}]`},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := tc.edit(t, tc.prev, tc.want)
			require.NoError(t, err)
			require.Equal(t, tc.want, got)
		})
	}
}

// Hosts are never reused, and ports often are. A newcomer that takes over a port which
// only one element had cannot be told from that element, renamed, so none does.
func TestR12_UnknownFieldsStayWithTheirElementOrTheEditFails(t *testing.T) {
	type newer struct {
		server
		Owner string `json:"owner,omitempty"`
	}
	rapid.Check(t, func(t *rapid.T) {
		var list []newer
		holders := map[int]int{}
		for i := range rapid.IntRange(1, 5).Draw(t, "elements") {
			s := server{Host: fmt.Sprint("old", i), Port: rapid.IntRange(0, 3).Draw(t, "port"), Up: rapid.Bool().Draw(t, "up")}
			list = append(list, newer{s, s.Host})
			holders[s.Port]++
		}
		prev, err := json.Marshal(list)
		require.NoError(t, err)

		removed, added := false, false
		for step := range rapid.IntRange(1, 3).Draw(t, "edits") {
			i, port := rapid.IntRange(0, len(list)-1).Draw(t, "index"), rapid.IntRange(0, 3).Draw(t, "port")
			if holders[port] == 1 {
				port = 0
			}
			newcomer := newer{server: server{Host: fmt.Sprint("new", step), Port: port, Up: true}}
			switch rapid.SampledFrom([]string{"edit", "replace", "insert", "remove", "reverse"}).Draw(t, "edit") {
			case "edit":
				list[i].Port = port
			case "replace":
				list[i], removed, added = newcomer, true, true
			case "insert":
				list, added = slices.Insert(list, i, newcomer), true
			case "remove":
				if len(list) > 1 {
					list, removed = slices.Delete(list, i, i+1), true
				}
			case "reverse":
				slices.Reverse(list)
			}
		}
		var known []server
		for _, n := range list {
			known = append(known, n.server)
		}
		data, err := cache.JSON[[]server]().Encode("k", known, prev)
		if err != nil && removed && added {
			require.ErrorContains(t, err, ".owner:")
			return
		}
		require.NoError(t, err)
		var got []newer
		require.NoError(t, json.Unmarshal(data, &got))
		require.Equal(t, list, got)
	})
}
