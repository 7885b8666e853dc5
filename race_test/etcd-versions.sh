#!/bin/sh
# Runs the conformance suite and the quick histories against released versions
# of etcd, each built from its Go module.
#
# Usage: race_test/etcd-versions.sh [version...]
#
# The servers are kept in $METACACHE_ETCD_DIR, by default metacache/etcd in the
# user's cache directory, and are built only once. If $METACACHE_OLD_ETCD names a
# binary older than 3.5.13, the script also checks that it is refused.
# The lines that begin with FIGURE are for race_test/long.
set -eu

cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- 3.5.13 3.6.17 3.7.4
dir=${METACACHE_ETCD_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/metacache/etcd}
mkdir -p "$dir"
dir=$(cd "$dir" && pwd)

# build VERSION BINARY. A module of its own gives the server the dependencies
# that it was released with. "go install" refuses etcd's replace directives.
build() (
	scratch=$(mktemp -d "$dir/build.XXXXXX") || exit
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch" || exit
	export GOWORK=off
	go mod init scratch &&
		go mod edit -require "go.etcd.io/etcd/server/v3@v$1" &&
		go build -race=false -mod=mod -o etcd go.etcd.io/etcd/server/v3 &&
		mv etcd "$2"
)

check() {
	METACACHE_ETCD=$1 go test -count=1 -run '^(TestConformance|TestScanStreamsIfTheServerCan|TestE14_.*)$' ./store/etcd &&
		METACACHE_ETCD=$1 go test -count=1 ./race_test/history
}

failed=
for version; do
	version=${version#v}
	binary=$dir/etcd-$version
	echo "== etcd $version"
	if { [ -x "$binary" ] || build "$version" "$binary"; } && check "$binary"; then
		echo "FIGURE etcd $version | The conformance suite and the quick histories passed"
	else
		failed="$failed $version"
	fi
done
if [ -n "${METACACHE_OLD_ETCD:-}" ]; then
	if go test -count=1 -run OldEtcd ./race_test/faults; then
		echo "FIGURE An etcd below 3.5.13 | Refused by name"
	else
		failed="$failed $METACACHE_OLD_ETCD"
	fi
fi
if [ -n "$failed" ]; then
	echo "failed on etcd$failed" >&2
	exit 1
fi
