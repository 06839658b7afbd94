#!/usr/bin/env bash
# The one-sided example gives the right sum.
# shellcheck source=tests/tools/harness.sh
source "$SOURCE_ROOT/tests/tools/harness.sh"

test_a_block_goes_round_two_nodes() {
	exits_with 0 railctl run -n 4 --nodes 2 -- "$EXAMPLE"
	for rank in 0 1 2 3; do
		has out "rank $rank of 4: the ranks add up to 6$"
	done
}

run_cases
