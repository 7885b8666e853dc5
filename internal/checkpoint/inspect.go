package checkpoint

import (
	"os"
	"path/filepath"
)

// Magic is how every checkpoint begins.
const Magic = magic

// List returns the path that the checkpoint in a directory has if there is one, and the paths
// of those that were set aside, the oldest first. It takes no lock and writes nothing, so a
// cache may be using the directory.
func List(dir string) (current string, aside []string, _ error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", nil, err
	}
	defer root.Close()
	files, err := (&Dir{root: root}).asideFiles()
	for _, f := range files {
		aside = append(aside, filepath.Join(dir, f.name()))
	}
	return filepath.Join(dir, fileName), aside, err
}

// OpenFile opens a file for reading, in a way that lets a cache replace it meanwhile. See [Dir].
func OpenFile(path string) (*os.File, error) {
	f, err := os.OpenInRoot(filepath.Dir(path), filepath.Base(path))
	if err != nil { // such as for a link that leads out of the directory
		return os.Open(path)
	}
	return f, nil
}
