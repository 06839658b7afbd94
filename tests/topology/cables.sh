#!/usr/bin/env bash
# Real daemons in network namespaces that only veth pairs join.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

unset RAIL_KEY_FILE
holders=() daemons=()

on() {
	nsenter --net --target "${holders[$1]}" "${@:2}"
}

make_nodes() {
	local node

	unshare --net true || skip "this needs network namespaces"
	head -c 32 /dev/urandom >key
	for ((node = 0; node < $1; node++)); do
		unshare --net sleep 600 &
		holders[node]=$!
	done
	for ((node = 0; node < $1; node++)); do
		eventually grep -qx sleep "/proc/${holders[node]}/comm"
		on "$node" ip link set lo up
	done
}

# join NODE NODE INTERFACE ADDRESS ADDRESS
join() {
	on "$1" ip -batch - <<<"link add $3 type veth peer $3 netns ${holders[$2]}
		address add $4 dev $3 nodad
		link set $3 up"
	on "$2" ip -batch - <<<"address add $5 dev $3 nodad
		link set $3 up"
}

# cable NODE NODE makes a link on 10.A.B.0/30, and describes it.
cable() {
	join "$1" "$2" "c$1$2" "10.$1.$2.1/30" "10.$1.$2.2/30"
	printf '[link c%s]\nends = n%s %s, n%s %s\nrate = 100mbit\n' "$1$2" \
		"$1" "10.$1.$2.1" "$2" "10.$1.$2.2" >>topology
}

is_up() {
	[[ ! -S n$1/client.sock ]] || return 0
	is_gone "${daemons[$1]}" || return 1
	fail "$(cat "n$1.log")"
}

# serve NODE FLAG...
serve() {
	nsenter --net --target "${holders[$1]}" "$RAILD" --dir "n$1" --key-file key \
		--set "node.name=n$1" --set "node.topology=$PWD/topology" --set node.bypass=no \
		--set node.gpus=none --set "node.sysfs=$PWD/sys" "${@:2}" 2>"n$1.log" &
	daemons[$1]=$!
}

await_daemons() {
	local node

	for node in "${!daemons[@]}"; do
		eventually is_up "$node"
	done
}

# job NODE[@ROOT]... runs a rank on each, and sets $failures. Without roots they meet by an id.
job() {
	local rank=0 place root pids=() pid

	rm -f id
	for place; do
		root=()
		[[ $place != *@* ]] || root=("RAIL_ROOT=${place#*@}")
		on "${place%@*}" env "RAIL_DIR=n${place%@*}" RANK=$rank WORLD_SIZE=$# "${root[@]}" \
			"$RANK_PROGRAM" id 2>"rank$rank.err" &
		pids+=($!)
		rank=$((rank + 1))
	done
	failures=0
	for pid in "${pids[@]}"; do
		wait "$pid" || failures=$((failures + 1))
	done
}

succeeds() {
	job "$@"
	((failures == 0)) || fail "a job on $* failed:"$'\n'"$(cat rank*.err n?.log)"
}

# carried NODE INTERFACE prints "data" if more went out than control messages explain.
carried() {
	awk -v name="$2:" '$1 == name { print ($10 > 50000 ? "data" : "little") }' \
		"/proc/${holders[$1]}/net/dev"
}

topology_of() {
	echo topology | socat -t 60 - "UNIX-CONNECT:n$1/status.sock" >answer
}

test_nodes_reach_their_neighbours_however_they_listen() {
	make_nodes 4
	cable 0 1
	cable 0 2
	cable 0 3
	cable 1 2
	cable 1 3
	join 2 3 c23 fd00::1/64 fd00::2/64
	printf '[link c23]\nends = n2 [fd00::1]:7500, n3 fd00::2\nrate = 100gbit\n' >>topology
	serve 0 --listen 10.0.3.1 --listen 10.0.1.1 --listen 10.0.2.1
	serve 1 --listen 10.1.2.1:7001 --listen 10.1.3.1:7002 --listen 10.0.1.2:7003
	serve 2 --listen 0.0.0.0:7100 --set link.rate=1kbit
	serve 3
	await_daemons
	succeeds 1@10.1.2.1 2@10.1.2.1 3@10.1.2.1
	succeeds 0@10.0.3.1 1@10.0.1.1 2@10.0.2.1
	succeeds 2@127.0.0.1:7100 0@10.0.2.2:7100 1@10.1.2.2
	succeeds 0 1 2 3
	same "$(carried 0 c01) $(carried 2 c23)" "data data"
	lacks n0.log 'is down'

	railctl status --dir n0 --timeout 60 --json >report
	holds report '.links | length == 3 and all(.[]; .reason | test("point-to-point"))'
	railctl status --dir n2 --timeout 60 --json >report
	holds report 'any(.links[]; .node == "n3" and .window_bytes > 1048576)'
}

test_other_pairs_take_the_rails_or_are_named() {
	make_nodes 4
	cable 0 1
	cable 0 2
	cable 0 3
	join 1 2 shared 192.168.0.1/24 192.168.0.2/24
	join 0 1 spare 192.168.1.0/31 192.168.1.1/31
	printf '[node n1]\naddress = 192.168.0.1\n' >>topology
	serve 0 --listen 192.168.1.0:7200
	serve 1
	serve 2
	serve 3
	await_daemons
	succeeds 0 1 2
	same "$(carried 0 c01) $(carried 1 shared) $(carried 0 spare)" "data data little"

	job 0 2 3
	cat rank?.err >errors
	has errors 'node n3 has no route to node n2|node n2 has no route to node n3'
	job 3@10.0.2.2
	has rank0.err 'node n3 has no route to node n2'
}

test_a_changed_file_holds_unless_it_moves_this_nodes_links() {
	make_nodes 2
	cable 0 1
	serve 0 --listen 127.0.0.1:0
	serve 1
	await_daemons

	sed -i s/100mbit/2gbit/ topology
	exits_with 0 railctl reload --dir n0 --timeout 60
	topology_of 0
	holds answer '.node == "n0" and (.rails | length) == 1 and .links[0].bits_per_s == 2e9'
	echo 'colour = red' >>topology
	exits_with 1 railctl reload --dir n0 --timeout 60
	has err 'topology:4: unknown key colour'

	sed -i '$d; s/2gbit/3gbit/' topology
	exits_with 0 railctl upgrade --dir n0 --timeout 60
	topology_of 0
	holds answer '.links[0].bits_per_s == 3e9'

	sed -i 's/10.0.1.1/&:7600/; s/3gbit/4gbit/' topology
	railctl reload --dir n0 --timeout 60 >out 2>&1 || true
	has n0.log 'not applied until a restart: node.topology'
	exits_with 0 railctl upgrade --dir n0 --timeout 60
	has n0.log 'the new node.topology is not applied'
	topology_of 0
	holds answer '.links[0] | .bits_per_s == 3e9 and .ends[0].address == "10.0.1.1:7477"'
	succeeds 0 1
}

test_a_file_that_is_not_for_this_host_is_refused() {
	local raild=(on 0 "$RAILD" --dir n0 --key-file key --set node.topology=topology)

	make_nodes 2
	cable 0 1
	exits_with 2 "${raild[@]}" --set node.name=n1
	has err 'topology:1: .* gives 10.0.1.1:7477 to node n0, but .* this host, which is node n1'
	exits_with 2 "${raild[@]}" --set node.name=other
	has err 'correct node.name'
	exits_with 2 "${raild[@]}" --set node.name=n0 --set link.transport=verbs
	has err 'carries TCP'
}

run_cases
