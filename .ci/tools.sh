readonly tools=${XDG_CACHE_HOME:-${HOME:-${TMPDIR:-/tmp}}/.cache}/metacache

# etcd is slow to compile, and Go compiles it again for each set of flags. So the
# workspace is always built with the first of these, and older etcds with the second.
readonly flags_with_race="-gcflags=all=-dwarf=false -ldflags=-w $(go env GOFLAGS) -race"
readonly flags_without_race="$flags_with_race=false"

# The linter caches findings with their absolute paths. Given another checkout's, it
# looks for their nolint comments there, and fails if that checkout is gone.
GOLANGCI_LINT_CACHE=$tools/lint-$(pwd -P | cksum | cut -d' ' -f1)
export GOLANGCI_LINT_CACHE

# Compilers and linters are much faster if they seldom collect. Tests run as usual.
roomy() { GOGC=600 GOMEMLIMIT=3GiB "$@"; }

# tool PACKAGE VERSION prints the path of a Go command, which it installs once.
tool() {
	local name=${1##*/}
	# A tool cannot read code for a newer Go than the one that built it.
	local dir="$tools/$name-$2-$(go env GOVERSION)"
	[[ -x $dir/$name ]] || GOFLAGS= GOBIN=$dir go install "$1@$2" >&2 || return
	echo "$dir/$name"
}

# linter prints the path of golangci-lint. Where there is micromamba it takes
# conda-forge's build, which spares three minutes of compiling.
linter() {
	local version=2.12.2
	local dir=$tools/golangci-lint-$version-conda
	if [[ ! -d $dir ]] && command -v micromamba >/dev/null; then
		micromamba create -q -y -p "$dir" -c conda-forge "golangci-lint=$version" >&2 || true
	fi
	if "$dir/bin/golangci-lint" version 2>/dev/null | grep -qF "built with $(go env GOVERSION | cut -d. -f1,2)"; then
		echo "$dir/bin/golangci-lint"
	else
		tool github.com/golangci/golangci-lint/v2/cmd/golangci-lint "v$version"
	fi
}

# start_etcd BINARY starts a server on loopback, with its data beside the binary, and sets
# $endpoint. Call stop_etcd on exit.
start_etcd() {
	local any=http://127.0.0.1:0
	: >"$1.log"
	"$1" --data-dir "$1.data" --unsafe-no-fsync --listen-client-urls $any --advertise-client-urls $any \
		--listen-peer-urls $any --initial-advertise-peer-urls $any --initial-cluster default=$any 2>>"$1.log" &
	etcd_pid=$!
	for _ in $(seq 600); do
		endpoint=$(sed -n '/serving client traffic/s/.*"address":"\([^"]*\)".*/\1/p' "$1.log")
		[[ -z $endpoint ]] || return 0
		kill -0 "$etcd_pid" 2>/dev/null || break
		sleep 0.1
	done
	echo "etcd did not start: $(tail "$1.log")" >&2
	return 1
}

stop_etcd() { [[ -z ${etcd_pid:-} ]] || { kill "$etcd_pid" && wait "$etcd_pid"; } 2>/dev/null || true; }
