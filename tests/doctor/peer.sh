#!/usr/bin/env bash
# railctl doctor PEER, between daemons on loopback and in network namespaces.
# shellcheck source=tests/doctor/support.sh
source "$(dirname "$0")/support.sh"

ends_in() {
	holds out "any(.findings[]; .check == \"peer\" and .outcome == \"$1\")"
}

# What a short timeout ends may on a busy machine have got less far, and is then tried again.
times_out_as() {
	railctl doctor --json --timeout 1 "$2" >out || true
	jq -e "any(.findings[]; .outcome == \"$1\" and .result == \"fault\")" out >/dev/null
}

is_idle() {
	railctl status --dir "$1" --json | jq -e '.clients == [] and .budgets.memory.used == 0'
}

# Sets $address to that of a program which answers with the file's bytes.
answer_with() {
	socat -d -d TCP-LISTEN:0,bind=127.0.0.1 "SYSTEM:cat $1; cat >/dev/null" 2>"$1.log" &
	eventually grep -qs 'listening on' "$1.log"
	address=$(grep -m 1 -oE '127.0.0.1:[0-9]+' "$1.log")
}

# Sets $within to enter a new network namespace, and $holder to the process that keeps it.
make_namespace() {
	unshare --net true || skip "this needs network namespaces"
	unshare --net sleep 600 &
	holder=$!
	eventually grep -qx sleep "/proc/$holder/comm"
	within=(nsenter --net --target "$holder")
	"${within[@]}" ip link set lo up
}

test_data_crosses_the_link_both_ways() {
	local bytes

	railctl keygen key >/dev/null
	serve a --key-file key
	serve b --key-file key
	doctor 0 "$address"
	finds peer ok 'is node b'
	finds link ok 'rail 0 uses tcp'
	holds out 'any(.findings[]; .check == "transfer" and .result == "ok" and .round_trip_ns > 0 and
		.sent_bits_per_s > 0 and .received_bits_per_s > 0 and .checked_bytes <= 80 * 1048576)'
	bytes=$(jq '.findings[].checked_bytes // empty | . / 2' out)
	eventually is_idle a
	eventually is_idle b
	railctl status --dir b --json >json
	holds json ".links[0] | .bytes_sent >= $bytes and .bytes_received >= $bytes"
	holds json '.failures == []'
}

test_it_takes_the_transport_that_jobs_get() {
	local ofi=(--set link.transport=ofi --set link.provider=tcp)

	serve a "${ofi[@]}"
	serve b "${ofi[@]}"
	doctor 0 "$address"
	finds link ok 'uses ofi'
	finds transfer ok 'intact'
	serve c
	doctor 1 "$address"
	finds transfer fault 'same link.transport'
}

# Puts a folder before daemon a's, whose status says that its rails have RDMA.
claim_rdma() {
	mkdir front
	ln -s ../a/client.sock front
	cat >front.sh <<-'END'
		head -n 1 | socat -t 60 - UNIX:a/status.sock,shut-none |
			jq -c 'if .links then .rails[].transport = "verbs" else . end'
	END
	socat -t 60 UNIX-LISTEN:front/status.sock,fork 'SYSTEM:sh front.sh' &
	eventually test -S front/status.sock
	export RAIL_DIR=$PWD/front
}

test_a_point_to_point_link_is_no_fallback() {
	make_namespace
	printf '[link ab]\nends = a 127.0.1.1:7001, b 127.0.1.2:7002\nrate = 100gbit\n' >links.conf
	serve a --set "node.topology=$PWD/links.conf"
	claim_rdma
	serve b --set "node.topology=$PWD/links.conf"
	doctor 0 "$address"
	finds link ok 'point-to-point'
	serve c
	doctor 0 "$address"
	finds link warning 'fell back to TCP'
}

test_wrong_data_is_a_fault() {
	export ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
	serve a
	within=(env "LD_PRELOAD=$GARBLER")
	serve b
	doctor 1 "$address"
	finds transfer fault '1 arrived wrong there and 0 here'
	within=()
	serve c
	LD_PRELOAD=$GARBLER exits_with 1 railctl doctor --json --timeout 60 "$address"
	finds transfer fault '0 arrived wrong there and 1 here'
}

test_failures_are_told_apart() {
	serve a
	doctor 1 "$address"
	ends_in itself
	# While the daemon holds that port of 127.0.0.1, nobody can listen on it everywhere.
	doctor 1 "127.0.0.2:${address#*:}"
	ends_in refused
	doctor 1 '[::1'
	ends_in unknown_host

	railctl keygen key >/dev/null
	serve b --key-file key
	doctor 1 "$address"
	ends_in wrong_key
	kill -STOP "$daemon"
	eventually times_out_as silent "$address"

	{ printf 'railyard\1\0\0\0\377\377\0\0' && head -c 40 /dev/zero; } >future
	answer_with future
	doctor 1 "$address"
	ends_in other_release
	finds peer fault 'wire version 65535'
	printf '%080d' 0 >junk
	answer_with junk
	doctor 1 "$address"
	ends_in not_railyard

	serve c --set budget.memory=1M
	doctor 1 "$address"
	ends_in declined
	finds peer fault 'budget.memory'
	eventually is_idle a
	railctl status --json >json
	holds json '.failures == [] and .joins == []'
}

test_across_a_cable() {
	local far

	railctl keygen key >/dev/null
	make_namespace
	far=("${within[@]}")
	set -- "$holder"
	make_namespace
	"${within[@]}" ip -batch - <<-END
		link add near type veth peer name far netns $1
		address add 10.8.0.1/24 dev near
		address add 10.9.0.1/32 dev lo
		link set near up
	END
	"${far[@]}" ip -batch - <<<$'address add 10.8.0.2/24 dev far\nlink set far up'
	serve a --key-file key --listen 10.8.0.1 --set node.bypass=no
	serve hidden --key-file key --listen 10.9.0.1 --set node.bypass=no
	serve keyless
	within=("${far[@]}")
	serve b --key-file key --listen 10.8.0.2 --set node.bypass=no

	doctor 0 10.8.0.2
	finds transfer ok intact
	finds bpf none 'node.bypass|built without'
	doctor 1 10.7.0.1
	ends_in unreachable
	doctor 1 --dir keyless 10.8.0.2
	ends_in confined
	RAIL_DIR=$PWD/hidden eventually times_out_as one_way 10.8.0.2
}

test_only_operators_set_the_daemons_to_work() {
	needs_root
	serve a
	serve b
	exits_with 1 as_stranger railctl doctor --json --timeout 60 "$address"
	holds out '.view == "shell"'
	finds peer fault 'only an operator.*as root'
	finds key skipped 'not known'
	railctl status --dir b --json >json
	holds json '.peers == []'
}

run_cases
