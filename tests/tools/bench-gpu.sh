#!/usr/bin/env bash
# railctl bench on GPU memory, with the stand-in driver.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

# checks_out RANKS NODES OP FLAG...
checks_out() {
	[[ -n $CUDA_STAND_IN ]] || skip "this build has no CUDA"
	LD_LIBRARY_PATH=$CUDA_STAND_IN exits_with 0 railctl run -n "$1" --nodes "$2" -- \
		railctl bench -n 2 -T 60 --json "${@:3}"
	holds out '.wrong == 0 and (.results | length > 0 and all(.out_of_place.time_us > 0))'
}

test_zero_copy_and_staged_memory() {
	checks_out 2 1 allreduce --memory device -b 20 -e 5M -f 262144 -n 1 -w 0
	holds out '.memory == "device" and .graph_launches == 0 and (.gpu | test("stand-in"))'
	checks_out 3 2 alltoallv --memory cudamalloc -e 200K -u 1 -z 0 --gpu 1
	checks_out 2 1 pingpong --memory cudamalloc -e 100K
}

test_graphs() {
	checks_out 2 2 reduce --memory cudamalloc -e 100K -o mulsum -G 2 -c 2
	holds out '.graph_launches == 2'
	checks_out 2 1 sendrecv --memory device -e 100K -m 2 -G 1
}

test_a_wrong_value_on_the_gpu_fails_the_run() {
	[[ -n $CUDA_STAND_IN ]] || skip "this build has no CUDA"
	ln -s "$CORRUPTER" corrupter.so
	ASAN_OPTIONS=verify_asan_link_order=0 LD_LIBRARY_PATH=$CUDA_STAND_IN exits_with 1 \
		railctl run -n 2 -- env LD_PRELOAD=./corrupter.so \
		railctl bench allreduce -e 4K -n 1 --memory device
	has err 'rank 1: allreduce gave wrong values'
}

test_refusals() {
	exits_with 2 railctl bench allreduce -G 1
	has err 'need GPU memory'
	CUDA_VISIBLE_DEVICES='' exits_with 1 railctl run -n 1 -- railctl bench allreduce --memory device
	has err 'rank 0: .*(CUDA|GPU)'
}

run_cases
