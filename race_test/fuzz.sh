#!/usr/bin/env bash
# Runs every fuzz target in turn, each for the given time (default 30s).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

git grep -E --only-matching '^func Fuzz[A-Za-z0-9_]+' -- '*_test.go' | while IFS=: read -r file func; do
	target=${func#func }
	printf '%s %s\n' "$file" "$target"
	go test -run - -fuzz "^$target\$" -fuzztime "${1:-30s}" "./$(dirname "$file")" | tail -n 20
done
