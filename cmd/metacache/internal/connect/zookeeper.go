package connect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
)

func openZooKeeper(ctx context.Context, a address.Address, s settings, o Options) (*Store, error) {
	if len(a.Hosts) == 0 {
		return nil, errors.New("the URL has no host")
	}
	cfg := zookeeper.Config{Servers: a.Hosts, Root: "/" + strings.Trim(a.Path, "/"), Stamps: s.get("stamps"), Timeout: o.Timeout}
	var loginErr, tlsErr, limitErr error
	cfg.Username, cfg.Password, loginErr = s.login()
	cfg.TLS, tlsErr = s.tls()
	cfg.MaxRequestBytes, limitErr = s.number("max-request-bytes")
	if err := errors.Join(loginErr, tlsErr, limitErr); err != nil {
		return nil, err
	}
	st, err := zookeeper.Dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	opened := &Store{Store: st, Location: a.String(), CheckKey: st.CheckKey, RaiseSteps: zooKeeperRaiseSteps, Close: func() { st.Close() }}
	found, err := hasRoot(ctx, st)
	if err != nil {
		st.Close()
		return nil, err
	}
	if !found && cfg.Root != "/" {
		opened.Unmade = fmt.Errorf("there is no znode %q", cfg.Root)
	}
	return opened, nil
}

// hasRoot relies on the store's having only a provisional identity while its root is missing.
func hasRoot(ctx context.Context, st store.Store) (bool, error) {
	w, err := st.Watch(ctx, store.WatchRequest{})
	if err != nil {
		return false, err
	}
	defer w.Close()
	first, err := w.Next()
	return !strings.HasPrefix(first.Cluster, store.ProvisionalCluster), err
}

// A zxid has its leader's epoch in the upper 32 bits. A standalone server has no epochs, and
// goes on from the zxid in the name of its newest snapshot.
func zooKeeperRaiseSteps(_, above store.Revision) string {
	epoch := (above+raiseSlack)>>32 + 1
	return fmt.Sprintf(`  An ensemble: stop every member. In each one's dataDir/version-2, run:
       printf %[1]d >currentEpoch; printf %[1]d >acceptedEpoch
     Then start them all.
  A standalone server: stop its clients, and restart it, which writes a snapshot. Stop it. In dataDir/version-2, run:
       cp -p "$(ls -t snapshot.* | head -n 1)" snapshot.%[2]x
     Then start it.`, epoch, int64(epoch<<32))
}
