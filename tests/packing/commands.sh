#!/usr/bin/env bash
# railctl topo and railctl plan, on files and on a daemon.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

readonly QUAD=$SOURCE_ROOT/examples/quad.conf
readonly ODD=$'a\\N&lt;<b>\xe2\x80\xae'

# plan OP FLAG... is for nodes 0, 1 and 2 of the quad, unless the flags say otherwise.
plan() {
	exits_with 0 railctl plan --file "$QUAD" --nodes n0,n1,n2 "$@"
}

# predicts MBIT/S
predicts() {
	holds out ".bits_per_s / 1e6 | . > $1 * 0.998 and . <= $1"
}

# refuses STATUS REGEX ARGUMENT...
refuses() {
	exits_with "$1" railctl "${@:3}"
	has err "$2"
	same "$(cat out)" ''
}

# link NAME END END RATE
link() {
	printf '[link %s]\nends = %s, %s\nrate = %s\n' "$@"
}

gpu_quad() {
	local pair

	for pair in 01 02 13; do
		link "g$pair" "* gpu${pair:0:1}" "* gpu${pair:1}" 200gbit
	done
	for pair in 03 12 23; do
		link "g$pair" "* gpu${pair:0:1}" "* gpu${pair:1}" 400gbit
	done
}

odd_names() {
	link one "$ODD 10.0.1.1" 'b 10.0.1.2' 1gbit
	link two 'c 10.0.2.1' 'b 10.0.2.2' 2gbit
}

test_topo_shows_a_file() {
	{
		cat "$QUAD"
		gpu_quad
		printf '[tree around]\nlinks = n0-n3, n2-n3, n1-n2\nshare = 2\nroot = n2\n'
	} >both.conf
	exits_with 0 railctl topo --file both.conf
	has out '^Links between nodes \(6\)'
	has out '^ +200 Mbit/s  n0 \(10\.0\.4\.1.*\) - n3 \(10\.0\.4\.2.*\), link n0-n3$'
	has out '^ +400 Gbit/s  gpu2 - gpu3 of every node, link g23$'
	has out '^  around: share 2, root n2$'
	has out '^ +n0 - n3, n2 - n3, n1 - n2$'
	exits_with 0 railctl topo --file both.conf --json
	holds out '.version == 1 and .node == null and (.links | length) == 12 and .trees[0].share == 2'
}

test_a_bad_file_is_refused_with_its_line() {
	link a 'n0 10.0.1.1' 'n1 10.0.1.2' fast >bad.conf
	refuses 1 'bad\.conf:3: .*fast' topo --file bad.conf
	refuses 1 'bad\.conf:3: .*fast' plan allreduce --file bad.conf
	refuses 1 'absent\.conf.*No such file' topo --file absent.conf
}

test_the_quad_gains_from_its_relay() {
	plan all-reduce
	has out '^By trees +350 Mbit/s, 2\.33 times the direct rate$'
	has out '^Direct +150 Mbit/s$'
	has out '^Relays +n3$'
	plan allreduce --json --size 64M
	predicts 350
	holds out '.plan == "trees" and ([.trees[].share] | add > 0.99999) and (.seconds | . > 1.5 and . < 1.6)'
	holds out '[.links[].loads[]] | max <= 1 and max > 0.999'
	holds out '[.ends[] | select(.relays) | .node] == ["n3"]'
	plan allreduce --json --no-relays
	predicts 200
	plan allreduce --json --without n3
	predicts 200
	exits_with 0 railctl plan allreduce --file "$QUAD" --json
	predicts 300
}

test_roots_targets_and_ranks() {
	plan broadcast --root n2 --json
	predicts 400
	holds out '.root == 2 and all(.trees[]; .root == 2 and .parents[2] == null)'
	plan send --root n1 --target n0
	has out '^Operation send from n1 to n0$'
	has out ' n1 > n3 > n0$'
	plan send --target n0 --without n2 --json
	predicts 200
	plan reduce --exact --ranks 1,3,5 --json
	predicts 50
	holds out '[.ends[].ranks] == [1, 3, 5, 0] and .direct_bits_per_s == 20e6'
}

test_the_direct_plan_is_explained() {
	plan allreduce --size 4K
	has out '^Plan +direct, since trees are used from .* up$'
	lacks out SHARE
	plan allreduce --nodes n0,n1 --no-relays --json
	holds out '.plan == "direct" and .reason == "uniform"'
}

test_pins_override_the_packing() {
	{
		cat "$QUAD"
		printf '[tree around]\nlinks = n0-n3, n2-n3, n1-n2\nroot = n2\n'
	} >pinned.conf
	plan allreduce --file pinned.conf
	has out '^Plan +pinned trees'
	has out '^ 100\.0% +200 Mbit/s  n2 > n1, n3; n3 > n0$'
}

test_gpus_are_planned_like_nodes() {
	gpu_quad >gpus.conf
	exits_with 0 railctl plan allreduce --file gpus.conf --gpus 0,1,2 --json
	predicts 700000
	holds out '[.ends[] | select(.relays) | .gpu] == [3]'
	exits_with 0 railctl plan reduce --file gpus.conf --gpus 0,1,2 --nodes n7 --root gpu1
	has out '^Operation reduce to n7 gpu1$'
	refuses 1 "no link at GPU '5'" plan allreduce --file gpus.conf --gpus 0,5
	refuses 1 'no links between nodes' plan allreduce --file gpus.conf
}

test_lists_are_read_as_people_type_them() {
	plan allreduce --nodes ' n0 ,N1, n2, ' --ranks '1 , 2,1'
	has out '^Members +n0, n1 \(2 ranks\), n2$'
	gpu_quad >gpus.conf
	exits_with 0 railctl plan allreduce --file gpus.conf --gpus GPU0,gpu1,2
	has out '^Members +gpu0, gpu1, gpu2$'
}

test_the_manuals_plans_can_be_asked_for() {
	local manual words

	for manual in relays railctl; do
		manual=$SOURCE_ROOT/docs/$manual.md
		read -ra words < <(grep -om1 'railctl plan [a-z]* --file [^#]*' "$manual")
		exits_with 0 "${words[@]/examples\/quad.conf/$QUAD}"
		has out '^Relays +n3$'
	done
}

test_bad_questions() {
	local quad=(--file "$QUAD")

	refuses 2 'needs an operation' plan "${quad[@]}"
	refuses 2 "not 'alltoall'.*direct plan" plan alltoall "${quad[@]}"
	refuses 2 'one operation' plan send reduce
	refuses 2 'name a topology file with --file' topo quad.conf
	refuses 2 '--json or --dot' topo --json --dot
	refuses 2 '--file .* --dir' topo "${quad[@]}" --dir .
	refuses 2 '--root does not apply' plan allreduce --root n0
	refuses 2 '--exact applies only' plan send --exact
	refuses 2 "names 'N0' twice" plan send "${quad[@]}" --nodes n0,N0
	refuses 2 'two members or more' plan send "${quad[@]}" --nodes n0
	refuses 2 'each of the 4 members' plan send "${quad[@]}" --ranks 1,2
	refuses 2 'from 1 to 64' plan send "${quad[@]}" --ranks 65
	refuses 2 "'n3' is none" plan reduce "${quad[@]}" --nodes n0,n1 --root n3
	refuses 2 'the same member' plan send "${quad[@]}" --root n1 --target n1
	refuses 1 "no link at node 'n9'" plan send "${quad[@]}" --nodes n0,n9
	odd_names >line.conf
	refuses 1 'does not join' plan send --file line.conf --nodes "c,$ODD" --no-relays
}

test_names_stay_text() {
	local command

	odd_names >odd.conf
	for command in topo 'plan --nodes=c,b,'"$ODD"' allreduce'; do
		read -ra command <<<"$command"
		exits_with 0 railctl "${command[@]}" --file odd.conf
		has out 'a\\N&lt;<b>\?'
		exits_with 0 railctl "${command[@]}" --file odd.conf --json
		LC_ALL=C lacks out '[^ -~]'
		same "$(jq -r 'first(.. | .node? | strings | select(length > 1))' out)" "$ODD"
		exits_with 0 railctl "${command[@]}" --file odd.conf --dot
		has out 'label="a\\\\N&amp;lt;<b>\?"'
	done
}

test_graphviz_reads_the_drawings() {
	command -v dot >/dev/null || skip "graphviz is not installed"
	odd_names >odd.conf
	railctl topo --file odd.conf --dot | dot -Tjson >drawn 2>err
	same "$(cat err)" ''
	same "$(jq -r '.objects[0]._ldraw_[].text | strings' drawn)" 'a\N&lt;<b>?'
	holds drawn '(.edges | length) == 2'
	plan broadcast --dot
	dot -Tjson out >drawn 2>err
	same "$(cat err)" ''
	holds drawn '[.objects[] | select(.name | startswith("cluster_tree"))] | length >= 3'
}

test_a_daemon_plans_as_its_file_does() {
	local pid

	{
		link a 'n0 127.0.0.1:1' 'n1 127.0.0.1:2' 1gbit
		link b 'n1 127.0.0.1:3' 'n2 127.0.0.1:4' 2gbit
		gpu_quad
	} >line.conf
	"$RAILD" --dir node --listen 127.0.0.1:0 --set node.name=other \
		--set "node.topology=$PWD/line.conf" 2>daemon.log &
	pid=$!
	eventually test -S node/client.sock
	exits_with 0 railctl topo --dir node
	has out '^Topology at other, with '
	has out '^  127\.0\.0\.1:[0-9]+ on lo, tcp'
	has out 'gpu0 - gpu1 of every node'
	exits_with 0 railctl topo --dir node --dot
	has out 'rail0 -- e'
	same "$(railctl plan allreduce --dir node --json)" "$(railctl plan allreduce --file line.conf --json)"
	exits_with 0 railctl plan allreduce --dir node --gpus 0,1,2 --json
	predicts 700000
	kill "$pid"
	wait "$pid"
	refuses 1 'no daemon is running' topo --dir node
}

# The daemon is a recording, so that this needs no GPU.
test_discovered_gpu_links() {
	command -v socat >/dev/null || skip "socat is not installed"
	gpu_quad >gpus.conf
	railctl topo --file gpus.conf --json | jq -c '.node = "n5" | .file = null |
		.links[] |= (.discovered = true | .line = 0 | .ends[].node = "n5")' >answer
	mkdir node
	socat UNIX-LISTEN:node/status.sock,fork SYSTEM:'read -r _; cat answer' &
	eventually railctl topo --dir node >out
	has out '^ +400 Gbit/s  n5 gpu0 - n5 gpu3, discovered$'
	exits_with 0 railctl plan allreduce --dir node --gpus 0,1,2
	has out '^Relays +n5 gpu3$'
}

test_a_daemon_without_a_file() {
	start_daemon
	exits_with 0 railctl topo --dir node
	has out 'has no file'
	has out '^Links between nodes: none'
	refuses 1 'take the direct plan' plan allreduce --dir node
}

run_cases
