// Command server is the child process of package etcdchild. It runs an etcd on the data
// directory that is its argument, and prints the endpoint. Each line of input restarts the
// server, and is answered in the same way. It exits when its input ends.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/metacache/metacache/store/etcd/embedded"
)

// patience bounds each start.
const patience = time.Minute

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: server DIR")
	}
	restarts := make(chan struct{}, 1)
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			restarts <- struct{}{}
		}
		os.Exit(0) // the parent is gone, and so nobody wants the data
	}()

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	server, err := embedded.Start(ctx, embedded.WithDir(os.Args[1]), embedded.WithoutFsync())
	cancel()
	for err == nil {
		fmt.Println(server.Endpoints()[0])
		<-restarts
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err = server.Restart(ctx)
		cancel()
	}
	log.Fatal(err)
}
