package client

import (
	"os"
	"testing"
)

func TestConformance(t *testing.T) { Conformance(t, os.Getenv("ETCD_ENDPOINT")) }
