package election

import (
	"testing"

	"github.com/metacache/metacache/recipes/internal/record"
	"github.com/metacache/metacache/recipes/internal/recordtest"
)

func TestCandidateFormat(t *testing.T) {
	recordtest.Golden(t, "candidate.v1.json", candidateCodec, candidate{record.Header{Format: 1}, "broker-1:9092"})
}

func FuzzCandidate(f *testing.F) { recordtest.Fuzz(f, "candidate.v1.json", candidateCodec) }
