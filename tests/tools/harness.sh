# shellcheck shell=bash
# Runs a script's test_* functions and reports them as TAP. Each runs in a subshell that stops at
# the first failed command, inside a directory of its own. Meson names the programs under test.

unset RAIL_DIR RAIL_ROOT RAIL_JOB RANK WORLD_SIZE
PATH=$(dirname "$RAILCTL"):$PATH
readonly SKIPPED=77

fail() {
	echo "$*" >&2
	exit 1
}

skip() {
	echo "$*" >&2
	exit "$SKIPPED"
}

# exits_with STATUS COMMAND... leaves the command's output in the files out and err.
exits_with() {
	local expected=$1 status=0
	shift

	"$@" >out 2>err </dev/null || status=$?
	((status == expected)) || fail "status $status, not $expected, from: $*"$'\n'"$(cat out err)"
}

# has FILE REGEX
has() {
	grep -qE -- "$2" "$1" || fail "no '$2' in $1:"$'\n'"$(cat "$1")"
}

lacks() {
	! grep -qE -- "$2" "$1" || fail "unwanted '$2' in $1:"$'\n'"$(cat "$1")"
}

# holds FILE JQ-CONDITION
holds() {
	jq -e "$2" "$1" >/dev/null || fail "'$2' is not true of $1:"$'\n'"$(head -c 4000 "$1")"
}

same() {
	[[ $1 == "$2" ]] || fail "got:"$'\n'"$1"$'\n'"expected:"$'\n'"$2"
}

eventually() {
	local deadline=$((SECONDS + 15))

	until "$@"; do
		((SECONDS < deadline)) || fail "never became true: $*"
		sleep 0.02
	done
}

# A zombie counts as gone: in a container, nothing may ever reap an orphan.
is_gone() {
	local pid

	for pid; do
		! grep -qE '^State:\s+[^ZX[:space:]]' "/proc/$pid/status" 2>/dev/null || return 1
	done
}

# Starts a daemon in ./node, and sets $daemon to its pid.
start_daemon() {
	"$RAILD" --dir node --listen 127.0.0.1:0 2>daemon.log &
	# shellcheck disable=SC2034
	daemon=$!
	eventually test -S node/client.sock
}

end_background_jobs() {
	local pid

	for pid in $(jobs -p); do
		kill -KILL "$pid" 2>/dev/null || true
	done
}

run_case() {
	set -eEuo pipefail
	trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
	trap end_background_jobs EXIT
	cd "$2"
	mkdir tmp
	export TMPDIR=$PWD/tmp
	"$1"
}

run_cases() {
	local names name number=0 failures=0 scratch

	mapfile -t names < <(compgen -A function test_)
	echo "1..${#names[@]}"
	for name in "${names[@]}"; do
		scratch=$(mktemp -d)
		(run_case "$name" "$scratch") >"$scratch/.log" 2>&1
		case $? in
		0) echo "ok $((++number)) - ${name#test_}" ;;
		"$SKIPPED") echo "ok $((++number)) - ${name#test_} # SKIP $(tail -n 1 "$scratch/.log")" ;;
		*)
			echo "not ok $((++number)) - ${name#test_}"
			sed "s/^/$name: /" "$scratch/.log" >&2
			failures=$((failures + 1))
			;;
		esac
		rm -rf "$scratch"
	done
	((failures == 0))
}
