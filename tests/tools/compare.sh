#!/usr/bin/env bash
# bench/compare.py: that each kind of row runs, that the loop's checks bite, and the record's forms.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

export PYTHONDONTWRITEBYTECODE=1
export ASAN_OPTIONS=detect_leaks=0 # Open MPI does not free what it allocates

compare() {
	python3 "$SOURCE_ROOT/bench/compare.py" "$@"
}

briefly() {
	compare --build "$BUILD_ROOT" --rounds 1 --seconds 0.001 "$@"
}

test_variants_and_verdicts() {
	exits_with 0 python3 "$SOURCE_ROOT/tests/tools/compare_rounds.py"
}

test_the_loop_notices_an_operation_that_did_nothing() {
	local words

	for words in allreduce allgather reducescatter alltoall broadcast reduce gather scatter \
		pingpong "allreduce bf16" "allreduce f16"; do
		# shellcheck disable=SC2086
		exits_with 1 "$BUILD_ROOT/tests/tools/loop-lazy" $words 0.0001 4096
		has err 'wrong values'
	done
}

test_every_operation_through_both_faces() {
	local face operation words=()

	for face in native nccl; do
		for operation in allreduce allgather reducescatter alltoall broadcast reduce gather \
			scatter; do
			words+=("$face" "$operation" library f32 4 malloc bf16 5000 f16 36)
		done
	done
	exits_with 0 railctl run -n 3 -- "$BUILD_ROOT/bench/loop-railyard" 0.0001 "${words[@]}" \
		native idle=2 8
	same "$(wc -l <out)" 49
}

test_the_comparison_with_open_mpi_runs() {
	[[ -x $BUILD_ROOT/bench/loop-mpi ]] || skip "Open MPI is not installed"
	exits_with 0 briefly --json --rows allreduce-2r,pingpong-tcp-rail --sizes 8,64K \
		--peers cma,tcp
	holds out '.rows | length == 3 and all(length == 2 and all(.ratio == .peer_us / .railyard_us))'
	holds out '.peers | keys | length == 1 and (.[0] | startswith("Open MPI"))'
}

test_records_are_shown_again_and_merged() {
	mkdir old
	ln -s "$BUILD_ROOT"/{daemon,libclient,tools} old
	exits_with 0 briefly --rows jobs-rail,join-2n,nccl-ping,cliff-1n-scatter-rail --sizes 8,16 \
		--peers none --before old --out saved
	has out '^  goal .* \+50 ns (met|MISSED)$'
	has out '^  before / now '
	same "$(compare --load saved/results.json)" "$(<out)"
	same "$(compare --load saved/results.json --markdown)" "$(<saved/results.md)"
	python3 -c 'import sys, xml.dom.minidom as xml; [*map(xml.parse, sys.argv[1:])]' \
		saved/{cliff-1n,goals}.svg

	jq '.rows["join-2n"][0].railyard_rounds_us = [1e9, 1e9]' saved/results.json >slow.json
	exits_with 0 compare --load saved/results.json slow.json --json
	holds out '.rows["join-2n"][0] | .railyard_us == 1e9 and .met == false'
	holds out '.rows["nccl-pingpong"] | all(.peer_rounds_us | length == 2)'

	jq '.hardware.cpu = "another"' slow.json >elsewhere.json
	exits_with 1 compare --load slow.json elsewhere.json
	has err 'elsewhere.json: .*other hardware'
	exits_with 2 compare --load slow.json --out elsewhere.json
	has err 'takes a folder'
	exits_with 1 compare --load saved/results.md
	has err 'results.md is not what --json'
}

test_the_memory_is_timed_in_every_way() {
	[[ $(uname -m) != x86_64 ]] || grep -qw avx /proc/cpuinfo || skip "the CPU lacks AVX"
	exits_with 0 briefly --json --rows bandwidth-2 --sizes 100004
	holds out '.rows[][0].variants_rounds_us | length == 3 and all(.[0] > 0)'
}

test_shaped_links() {
	exits_with 0 briefly --json --rows goodput-rail,200m-ordinary --sizes 64K
	! grep -q 'needs root' out || skip "a shaped link needs root"
	holds out '.rows | length == 2 and all(.[0].peer_us > 0)'
}

test_shaped_links_are_skipped_without_privilege() {
	mkdir bin
	ln -s /bin/false bin/unshare
	PATH=$PWD/bin:$PATH exits_with 0 briefly --rows goodput
	has out 'needs root.*: goodput-rail, goodput-malloc'
}

test_only_pytorch_rows_ask_for_gloo() {
	same "$(compare --list-peers --rows allreduce,pingpong)" $'Open MPI\nMPICH'
	same "$(compare --list-peers --rows torch,ddp)" Gloo
}

test_contenders_that_are_not_there_are_refused() {
	exits_with 1 briefly --rows allreduce-2r --mpi .
	has err 'lacks the mpiexec and mpicc'
	exits_with 1 briefly --rows join --before .
	has err 'has no tools/railctl'
	exits_with 1 briefly --rows join-1n --set no.such=setting
	has err 'no.such'
	has out 'Railyard failed'
}

run_cases
