package backoff

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASleepOfNoTimeStartsNoTimer(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = Sleep(context.Background(), 0) }))
}
