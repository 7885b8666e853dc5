# tool PACKAGE VERSION prints the path of a Go command, which it installs once.
tool() {
	local name=${1##*/}
	# A tool cannot read code for a newer Go than the one that built it.
	local dir="${XDG_CACHE_HOME:-${HOME:-${TMPDIR:-/tmp}}/.cache}/metacache/$name-$2-$(go env GOVERSION)"
	[[ -x $dir/$name ]] || GOBIN=$dir go install "$1@$2" >&2 || return
	echo "$dir/$name"
}
