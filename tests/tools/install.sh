#!/usr/bin/env bash
# A first program: the example under each launcher, and against an installed copy.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

example_gave_means_for() {
	local rank ranks=$1

	same "$(sort out)" "$(for ((rank = 0; rank < ranks; rank++)); do
		echo "rank $rank of $ranks: the means run from $((ranks - 1)) to $((99998 + ranks))"
	done)"
}

test_the_example_under_railctl() {
	exits_with 0 railctl run -n 4 --nodes 2 -- "$EXAMPLE"
	example_gave_means_for 4
}

test_the_example_under_mpirun() {
	[[ $(mpirun --version 2>&1) == *"Open MPI"* ]] || skip "Open MPI is not installed"
	start_daemon
	RAIL_DIR=$PWD/node exits_with 0 mpirun --allow-run-as-root --oversubscribe \
		--mca oob_tcp_if_include lo -n 3 "$EXAMPLE"
	example_gave_means_for 3
}

# Sets $prefix, and leaves nothing that leads back to the build tree.
install_copy() {
	meson install -C "$BUILD_ROOT" --no-rebuild --quiet --destdir "$PWD/stage"
	prefix=$PWD/stage$INSTALL_PREFIX
	PATH=${PATH#*:}
	unset RAIL_DAEMON LD_LIBRARY_PATH
}

test_installed_names_and_tools() {
	local name

	install_copy
	for name in bin/raild bin/railctl lib/librail.so include/railyard/rail.h \
		lib/pkgconfig/railyard.pc lib/railyard/libnccl.so.2 lib/railyard/libnccl-net-rail.so; do
		[[ -e $prefix/$name ]] || fail "$name was not installed"
	done
	same "$(ls "$prefix/bin")" $'railctl\nraild'
	exits_with 0 "$prefix/bin/railctl" run -n 2 -- "$prefix/bin/railctl" bench allreduce -e 1K
}

test_a_linked_program_just_runs() {
	local flags first pid

	[[ ! -e /run/railyard ]] || skip "this machine has a system daemon"
	install_copy
	read -r -a flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig \
		pkg-config --define-prefix --cflags --libs railyard)
	cc ${SANITIZE:+"-fsanitize=$SANITIZE"} "$SOURCE_ROOT/examples/allreduce.c" -o allreduce \
		"${flags[@]}" "-Wl,-rpath,$prefix/lib"
	cc ${SANITIZE:+"-fsanitize=$SANITIZE"} "$SOURCE_ROOT/tests/tools/headers.c" -o headers \
		"${flags[@]}" "-Wl,-rpath,$prefix/lib"
	./headers

	mkdir -m 700 runtime
	export XDG_RUNTIME_DIR=$PWD/runtime RAIL_IDLE_EXIT=1s RAIL_LAUNCH_ID=by-hand WORLD_SIZE=2
	RANK=0 ./allreduce >first &
	first=$!
	eventually "$prefix/bin/railctl" status --json >json
	pid=$(jq .node.pid json)
	same "$(readlink "/proc/$pid/exe")" "$(realpath "$prefix/bin/raild")"
	RANK=1 exits_with 0 ./allreduce
	wait "$first"
	cat first >>out
	example_gave_means_for 2
	eventually is_gone "$pid"
}

run_cases
