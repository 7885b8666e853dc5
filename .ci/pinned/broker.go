// Package broker stands for a program that links etcd's client and server.
// .ci/floor copies it into a module of its own, and adds the library with the test.
package broker

import (
	_ "go.etcd.io/etcd/client/v3"       // pinned by the program
	_ "go.etcd.io/etcd/server/v3/embed" // likewise
)
