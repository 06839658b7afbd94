#!/usr/bin/env bash
# railctl bench: every operation, type and reduction, its two formats, and that its checks bite.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

readonly DATA_OPERATIONS=(all_reduce reduce broadcast all-gather allgatherv ReduceScatter alltoall
	all_to_all_v gather scatter sendrecv)

# checks_out RANKS NODES OP FLAG...
checks_out() {
	exits_with 0 railctl run -n "$1" --nodes "$2" -- railctl bench -n 2 -T 20 --json "${@:3}"
	holds out '.wrong == 0 and (.results | length > 0 and all(.out_of_place.time_us > 0))'
}

every_operation() {
	local operation

	for operation in "${DATA_OPERATIONS[@]}"; do
		checks_out 3 "$1" "$operation" -b 20 -e 200K -f 100 -r 1 "${@:2}"
		holds out '.results | length == 3'
	done
	checks_out 4 "$1" pingpong -b 20 -e 200K -f 100 "${@:2}"
	exits_with 0 railctl run -n 3 --nodes "$1" -- railctl bench barrier --json
	holds out '.wrong == null and (.results | length == 1)'
}

test_every_operation_on_one_node() {
	every_operation 1
}

test_every_operation_on_two_nodes() {
	every_operation 2 --memory malloc -u 1
}

test_every_type_and_reduction() {
	checks_out 5 2 allreduce -e 4K -d all -o all
	holds out '.results | length == 6 * 9 + 6 * 6'
	checks_out 3 3 reduce_scatter -e 4K -d all -o all --exact
}

test_groups_overlap_and_cycles() {
	checks_out 3 2 sendrecv -e 64K -m 3 -z 0 -n 8 -c 2 -a 3
	checks_out 3 2 reduce -b 0 -e 8 -i 4 -r all -N 2 -z 0 -n 20 -g 1
	holds out '[.results[] | [.root, .size]] | length == 18 and (unique | length == 9)'
}

test_the_table_and_the_json_file_agree() {
	exits_with 0 railctl run -n 4 -- railctl bench allgather -b 1K -e 4K -f 2 -J file
	has out '^# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}$'
	has out '^# Out of bounds values : 0 OK$'
	has out '^# Avg bus bandwidth +: [0-9]'
	same "$(awk '!/^#/ { print $1, $2, $3, $4, $5, $9, $13 }' out)" "$(jq -r '.results[] |
		[.size, .count, .type, .redop, .root, .out_of_place.wrong, .in_place.wrong] |
		join(" ")' file)"
	holds file '.results[2] | .size == 4096 and .count == 256'
	holds file '.results[2].in_place | .busbw / .algbw * 100 | round == 75'
	holds file '.results[2].in_place | .algbw * .time_us * 1000 | round == 4096'
}

corrupted() {
	ln -s "$CORRUPTER" corrupter.so # LD_PRELOAD cannot hold a path with a space
	ASAN_OPTIONS=verify_asan_link_order=0 exits_with 1 railctl run -n 2 -- \
		env LD_PRELOAD=./corrupter.so "$@"
}

test_one_wrong_bit_on_one_rank_fails_the_run() {
	corrupted railctl bench allreduce -e 4K
	has out ' 1 .* 1$'
	has out '^# Out of bounds values : 2 FAILED$'
	has err 'rank 1: allreduce gave wrong values'
}

test_the_timing_loop_checks_its_results() {
	corrupted "$BUILD_ROOT/bench/loop-railyard" allreduce library 0.001 4096
	has err 'wrong values'
}

run_cases
