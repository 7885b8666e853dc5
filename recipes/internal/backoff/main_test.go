package backoff

import (
	"testing"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }
