//go:build !unix

package zkserver

import (
	"errors"
	"fmt"
	"os"
)

func suspend(*os.Process) error {
	return fmt.Errorf("suspending a process: %w", errors.ErrUnsupported)
}
