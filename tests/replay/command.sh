#!/usr/bin/env bash
# railctl replay, on the traces that fixtures.py writes.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

TRACES=$(mktemp -d)
readonly TRACES
trap 'rm -rf "$TRACES"' EXIT
(cd "$TRACES" && python3 "$SOURCE_ROOT/tests/replay/fixtures.py") || exit

# replays RANKS NODES NAME [FLAG]...
replays() {
	exits_with 0 railctl run -n "$1" --nodes "$2" -- railctl replay "$TRACES/$3" "${@:4}"
}

# moved 'KIND COUNT BYTES'...
moved() {
	same "$(jq -r '.operations[] | "\(.kind) \(.count) \(.bytes)"' out)" "$(printf '%s\n' "$@")"
}

# refuses NAME REGEX [FLAG]...
refuses() {
	exits_with 1 railctl replay --check "$TRACES/$1" "${@:3}"
	has err "$2"
}

test_every_kind_runs() {
	replays 4 2 kinds --json
	moved 'allreduce 8 262176' 'reduce 8 56' 'reduce_scatter 8 32388' 'broadcast 4 262144' \
		'allgather 4 4000' 'allgatherv 4 6' 'alltoall 4 16384' 'alltoallv 4 288' \
		'gather 4 262144' 'scatter 4 16384' 'barrier 4 0' 'send 4 262144' 'recv 4 262144'
	holds out '([.skipped[]] | add) == 0 and .buffered_sends == 0'
	holds out '.by_rank | length == 4 and all(.exposed_ns > 0 and .exposed_ns <= .total_ns)'
}

test_a_ring_that_sends_first() {
	replays 4 1 ring
	has out '^Replayed 36 nodes on 4 ranks'
	has out '^exposed communication +[0-9.]+ +[0-9.]+  rank [0-3]$'
	has out '^send +12 +1572864 +[0-9.]+ +[0-9.]+$'
	has out '^Sends not waited for.*: 12$'
	lacks out '.{81}'
}

test_a_root_that_leaves_first() {
	replays 2 1 hasty --json
	moved 'broadcast 2 131072' 'send 1 8' 'recv 1 8'
	holds out '.buffered_sends == 1'
}

test_groups() {
	replays 4 1 grouped --json
	moved 'allreduce 7 332' 'broadcast 4 96' 'allgather 4 96' 'send 2 80' 'recv 2 80'
	holds out '.unlisted_groups == 1'
}

test_more_messages_than_may_be_pending() {
	replays 2 1 fan --json
	moved 'send 1200 43009200' 'recv 1200 43009200'
}

test_compute_takes_its_time() {
	replays 2 1 stages --json --compute-scale 1.5
	holds out '.by_rank | all(.compute_ns == 30000000)'
	holds out '.by_rank[1] | .total_ns >= .compute_ns + .exposed_ns and .exposed_ns > 0'
}

test_nodes_that_lack_attributes_are_counted() {
	replays 1 1 lacking --json
	moved 'allreduce 1 8'
	holds out '.absent_parents == 1 and .skipped == {no_comm_type: 2, unknown_comm_type: 1,
		no_comm_size: 1, no_peer: 2, memory: 1, unknown_node_type: 1}'
	exits_with 0 railctl replay --check "$TRACES/lacking"
	has out '^Nodes skipped: 8$'
	has out '^  collectives without comm_type: 2$'
}

test_broken_files() {
	refuses empty 'empty.0.et, offset 0: the file is empty'
	refuses text "text.0.et, offset 0: .* a Chakra trace's metadata"
	refuses cut 'cut.0.et, offset 27: the file ends inside a message'
	refuses huge 'huge.0.et, offset 47: .* 2147483648 bytes, and the limit is 16777216'
	refuses endless 'offset 47: this is not the length'
	refuses garbled 'offset 47: this is not a node'
	refuses gzip-cut 'gzip-cut.0.et, offset [0-9]+: the gzip data is cut short'
	refuses gzip-sum 'gzip-sum.0.et, offset [0-9]+: the gzip data is corrupt'
	refuses twice "twice.0.et, offset 20: node 0 '\?\[2J' repeats the id of .* offset 8"
	refuses zeros 'offset 2: node 0 repeats the id of'
	refuses cycle 'offset [0-9]+: node 1 is in a cycle: 1 needs 2, which needs 0, which needs 1$'
	refuses negative 'offset 8: node 1 has comm_size -4'
	refuses large 'node 1 needs a buffer of 34359738368 bytes.* --max-buffer'
	refuses kinds 'needs a buffer of 262144 bytes' --max-buffer 255K
	refuses rootless 'has rail_root 1'
	refuses uncounted 'has counts for 2 ranks'
	refuses unparsed 'offset 8: the process groups are not a JSON list'
	refuses partial "lists rank 1 in group '0', but its trace is missing"
}

test_traces_that_do_not_match() {
	refuses fewer "fewer.1.et, offset 8: node 0 'extra' .* no counterpart on rank 0"
	refuses tags 'tags.1.et.*recv of 8 bytes.* tag 2\) has no counterpart on rank 0'
	refuses stranger 'has rank 2 as its peer, whose trace is missing'
	refuses outsider "is in group '7', which does not have rank 1"
	refuses members "members.1.et.* other members"
	refuses deadlock 'deadlock: deadlock.1.et.* node 1 \(recv.* waits for deadlock.0.et.* node 2;'
	refuses blocks 'their counts disagree'
	exits_with 1 railctl run -n 2 -- railctl replay "$TRACES/sizes"
	has err "sizes.0.et.*'grads' \(allreduce of 8 bytes.* meets sizes.1.et.* of 16 bytes"
	same "$(grep -c 'do not match' err)" 1
}

test_mistakes_on_the_command_line() {
	exits_with 2 railctl run -n 1 -- railctl replay "$TRACES/ring"
	has err "4 ranks, but the job has 1. Try: railctl run -n 4 -- railctl replay $TRACES/ring"
	exits_with 2 railctl replay "$TRACES/fan"
	has err 'needs a launcher. Try: railctl run -n 2'
	exits_with 2 railctl replay
	has err 'one prefix'
	exits_with 2 railctl replay --compute-scale nan run
	has err "from 0 to 1000.* not 'nan'"
	refuses fan.0.et "give the prefix alone, $TRACES/fan$"
	touch gap.{0,2}.et
	exits_with 1 railctl replay --check gap
	has err 'rank 1 has no trace'
	exits_with 1 railctl replay --check ./
	has err 'one prefix there is ./gap$'
}

test_completion_offers_prefixes() {
	# shellcheck source=package/completion.bash
	source "$SOURCE_ROOT/package/completion.bash"
	COMP_WORDS=(railctl replay "$TRACES/ri")
	COMP_CWORD=2
	_railctl railctl "$TRACES/ri" replay || true
	same "${COMPREPLY[*]}" "$TRACES/ring"
}

run_cases
