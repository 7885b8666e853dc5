package main

import (
	"fmt"
	"maps"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/cmdlog"
)

// Streams are defined by a log of commands. Each has a topic in an external
// system, for which a directory under -topics stands in.
type streams map[string]stream

type stream struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
}

type command struct {
	Op          string `json:"op"` // "create" or "drop"
	Name        string `json:"name"`
	DeleteTopic bool   `json:"deleteTopic,omitempty"`
}

type effect struct {
	Topic  string `json:"topic"`
	Delete bool   `json:"delete,omitempty"`
}

// topicNamespace starts the name of every topic that the log may touch.
const topicNamespace = "stream-"

// maxStreamName keeps a topic's escaped name within a file name's 255 bytes.
const maxStreamName = 75

var streamMachine = cmdlog.Machine[streams, command, effect]{
	Apply:     applyCommand,
	Namespace: topicNamespace,
	Resource:  func(e effect) string { return e.Topic },
	State:     cache.JSON[streams](), Command: cache.JSON[command](), Effect: cache.JSON[effect](),
}

func applyCommand(state streams, id cmdlog.ID, cmd command) (streams, []effect, error) {
	s, exists := state[cmd.Name]
	if state == nil {
		state = streams{}
	}
	switch {
	case cmd.Op == "create" && exists:
		return state, nil, fmt.Errorf("stream %q: %w", cmd.Name, cache.ErrExists)
	case cmd.Op == "create":
		s = stream{ID: id.String(), Topic: topicName(cmd.Name)}
		state[cmd.Name] = s
		return state, []effect{{Topic: s.Topic}}, nil
	case cmd.Op != "drop":
		return state, nil, fmt.Errorf(`%w: op must be "create" or "drop"`, errBadRequest)
	case !exists:
		return state, nil, fmt.Errorf("stream %q: %w", cmd.Name, cache.ErrNotFound)
	}
	if delete(state, cmd.Name); cmd.DeleteTopic {
		return state, []effect{{Topic: s.Topic, Delete: true}}, nil
	}
	return state, nil, nil
}

type commandInfo struct {
	ID string `json:"id"`
}

func (b *broker) appendCommand(r *request, cmd command) (commandInfo, error) {
	if cmd.Name == "" || len(cmd.Name) > maxStreamName {
		return commandInfo{}, fmt.Errorf("%w: name must have from 1 to %d bytes", errBadRequest, maxStreamName)
	}
	id, err := b.commands.Append(r.ctx, cmd)
	return commandInfo{id.String()}, err
}

type streamList struct {
	Streams streams `json:"streams"`
	// Behind says why the list may lack the latest commands, if it may.
	Behind string `json:"behind,omitempty"`
}

func (b *broker) listStreams(*request, none) (streamList, error) {
	state, err := b.commands.State()
	list := streamList{Streams: streams{}}
	maps.Copy(list.Streams, state)
	if err != nil {
		list.Behind = err.Error()
	}
	return list, nil
}
