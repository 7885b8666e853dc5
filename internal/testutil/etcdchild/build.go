package etcdchild

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const serverPackage = "github.com/metacache/metacache/internal/testutil/etcdchild/server"

// keepUnused is how long a program is kept after its last use. The go command keeps its own as long.
const keepUnused = 5 * 24 * time.Hour

// program returns the path of the server's program.
var program = sync.OnceValues(build)

// goEnv holds the settings of the go command that decide what it builds.
type goEnv struct{ GOMOD, GOWORK, GOFLAGS, GOVERSION, GOARCH, GOEXE string }

// build brings the program up to date. It is kept in the user's cache directory, so that
// one test binary links it, and the others and later runs find it ready.
func build() (string, error) {
	env, err := readGoEnv()
	if err != nil {
		return "", err
	}
	root, err := os.UserCacheDir()
	if err != nil { // there is no home directory
		root = os.TempDir()
	}
	root = filepath.Join(root, "metacache", "etcdchild")
	dir := filepath.Join(root, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, env))))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now()) // at worst it is removed early, and built again
	removeUnused(root)

	// Without the lock, each test binary would compile etcd for itself on a first run.
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(dir, "etcd"+env.GOEXE)
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, serverPackage)
	cmd.Env = append(os.Environ(), "GOWORK="+env.GOWORK)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building etcd: %w\n%s", err, out)
	}
	return path, nil
}

func readGoEnv() (env goEnv, _ error) {
	out, err := exec.Command("go", "env", "-json", "GOMOD", "GOWORK", "GOFLAGS", "GOVERSION", "GOARCH", "GOEXE").Output()
	if err != nil {
		return env, fmt.Errorf("building etcd: go env: %w", err)
	}
	if err := json.Unmarshal(out, &env); err != nil {
		return env, fmt.Errorf("building etcd: go env: %w", err)
	}
	// A module zip has go.work, but not the module race_test that it names.
	_, err = os.Stat(filepath.Join(filepath.Dir(env.GOMOD), "race_test"))
	if err != nil && filepath.Dir(env.GOWORK) == filepath.Dir(env.GOMOD) {
		env.GOWORK = "off"
	}
	if filepath.IsAbs(env.GOWORK) {
		env.GOMOD = "" // the modules of a workspace share one program
	}
	return env, nil
}

// removeUnused removes the programs of checkouts that are no longer tested, if it can.
func removeUnused(root string) {
	dirs, _ := os.ReadDir(root)
	for _, dir := range dirs {
		if info, err := dir.Info(); err == nil && time.Since(info.ModTime()) > keepUnused {
			os.RemoveAll(filepath.Join(root, dir.Name()))
		}
	}
}
