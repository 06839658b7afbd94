#!/usr/bin/env bash
# railctl doctor on one node, and railctl keygen.
# shellcheck source=tests/doctor/support.sh
source "$(dirname "$0")/support.sh"

# add_port DEVICE LINK-LAYER STATE GID... The table gets a hole before each GID.
add_port() {
	local port=sys/class/infiniband/$1/ports/1 gid index=0

	mkdir -p "$port"/{gids,gid_attrs/types}
	echo '1: CA' >"sys/class/infiniband/$1/node_type"
	echo "$2" >"$port/link_layer"
	echo "$3" >"$port/state"
	for gid in "${@:4}"; do
		echo 0000:0000:0000:0000:0000:0000:0000:0000 >"$port/gids/$index"
		echo 'RoCE v2' >"$port/gid_attrs/types/$((index + 1))"
		echo "$gid" >"$port/gids/$((index + 1))"
		index=$((index + 2))
	done
}

add_gpu() {
	mkdir -p sys/bus/pci/devices/0000:01:00.0
	echo 0x10de >sys/bus/pci/devices/0000:01:00.0/vendor
	echo 0x030200 >sys/bus/pci/devices/0000:01:00.0/class
}

has_no_children() {
	! grep -qsE "^PPid:\s+$1\$" /proc/[0-9]*/status
}

test_what_a_node_lacks_is_no_fault() {
	serve node --set engine.io_uring=no
	doctor 0
	holds out '.view == "daemon" and .faults == 0'
	holds out '[.findings[].check] | unique == (["daemon", "memlock", "nics", "gids", "io_uring",
		"bpf", "cuda", "key"] | sort)'
	finds nics none 'no RDMA device'
	finds io_uring none 'engine.io_uring'
	finds bpf none 'no rail is on|built without'
	finds key none 'railctl keygen'
	[[ -e /dev/nvidiactl ]] || finds cuda none 'no NVIDIA GPU'
	exits_with 0 railctl doctor
	has out '^0 faults'
	eventually has_no_children "$daemon"
}

test_memlock_is_the_daemons_and_not_the_shells() {
	add_port roce0 Ethernet '4: ACTIVE' 0000:0000:0000:0000:0000:ffff:0a00:0001
	within=(prlimit --memlock=65536)
	((EUID)) || within+=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
	serve node
	doctor 1
	finds memlock fault 'only 64(.0)? KiB.*LimitMEMLOCK'
	exits_with 1 railctl doctor
	has out '^fault +memlock'
	has out '^ +to mend: '
	echo '1: DOWN' >sys/class/infiniband/roce0/ports/1/state
	doctor 0
	finds memlock ok 'TCP needs none'
}

test_ports_and_gids() {
	add_port good Ethernet '4: ACTIVE' fe80:0000:0000:0000:0000:0000:0000:0001 \
		0000:0000:0000:0000:0000:ffff:0a00:0001
	add_port local Ethernet '4: ACTIVE' fe80:0000:0000:0000:0000:0000:0000:0001
	add_port bare Ethernet '4: ACTIVE'
	add_port ib InfiniBand '4: ACTIVE' fe80:0000:0000:0000:0000:0000:0000:0001
	add_port $'spare\e[2J' InfiniBand '1: DOWN'
	mkdir -p sys/class/infiniband_verbs/uverbs9999
	echo good >sys/class/infiniband_verbs/uverbs9999/ibdev
	serve node --set link.nics=bare
	doctor 1
	finds gids ok 'good:1 has 2, of which 1 routable'
	finds gids warning 'local:1 has only link-local'
	finds gids fault 'bare:1 has no GID.*IP address'
	finds gids warning 'ib:1 has no LID.*subnet manager'
	finds nics warning 'cannot open /dev/infiniband/uverbs9999'
	finds nics fault 'bare:1 has no device file.*ib_uverbs'
	finds nics none 'spare[?].2J:1 .* is not used'
	echo '2: INIT' >sys/class/infiniband/bare/ports/1/state
	doctor 1
	finds nics fault 'rail 0 .* is init.*subnet manager'
}

test_cuda_is_tried_where_the_daemon_runs() {
	add_gpu
	mkdir driver
	ln -s "$MOCK_DRIVER" driver/libcuda.so.1
	within=(env "LD_LIBRARY_PATH=$PWD/driver")
	serve node --set node.gpus=none
	doctor 0
	finds cuda ok 'the daemon reaches 2 GPUs, with CUDA 12.4'
	lacks "/proc/$daemon/maps" 'mock_driver'
	within+=(MOCK_CUDA_ERROR=803)
	serve stale
	doctor 0 --dir stale
	finds cuda warning 'error 803.*reboot'
}

test_a_forbidden_io_uring_is_explained() {
	within=("$FORBID_URING")
	serve node
	doctor 0
	finds io_uring warning 'falls back to epoll.*not permitted.*(seccomp|sysctl)'
}

test_key_faults() {
	local fingerprint

	fingerprint=$(railctl keygen key | grep -oE '\b[0-9a-f]{16}\b')
	serve node --key-file key
	doctor 0
	finds key ok "$fingerprint"
	chmod 644 key
	doctor 1
	finds key fault 'mode 644.*chmod'
	railctl keygen --force key >/dev/null
	doctor 0
	finds key warning "the daemon holds key $fingerprint"
	echo short >key
	doctor 1
	finds key fault 'has 6 bytes'
	rm key
	doctor 1
	finds key fault 'would not start again'
}

test_without_a_daemon_it_says_whose_view_it_has() {
	RAIL_KEY_FILE=missing doctor 1 --dir nowhere 127.0.0.1:1
	holds out '.view == "shell"'
	finds daemon fault 'none is running in nowhere'
	finds daemon skipped 'this shell'
	finds key fault 'cannot read missing'
	finds peer fault 'not tried'
}

test_a_frozen_daemon_is_a_fault() {
	serve node
	kill -STOP "$daemon"
	eventually grep -q '^State:\s*T' "/proc/$daemon/status"
	doctor 1 --timeout 1
	finds daemon fault 'frozen'
}

test_a_daemon_without_railctl_beside_it() {
	mkdir alone
	cp "$RAILD" alone/raild
	RAILD=alone/raild serve node
	railctl doctor --json --timeout 60 >out || true
	finds daemon warning 'install it beside raild'
	finds memlock skipped 'not known'
}

test_bad_requests_and_flags() {
	local request

	serve node
	for request in 'localhost 1 1 00' '127.0.0.1 0 1 00' "127.0.0.1 1 61 $(printf %0256d 0)" x; do
		echo "checkup $request" | socat -t 60 - UNIX-CONNECT:node/status.sock >out
		holds out '.error.code == 22'
	done
	exits_with 2 railctl doctor one two
	exits_with 2 railctl doctor --timeout 61
	exits_with 2 railctl errand rank node
	exits_with 2 railctl keygen one two
}

test_keygen_never_overwrites_unasked() {
	umask 0
	exits_with 0 railctl keygen key
	has out 'railctl doctor'
	same "$(stat -c '%a %s %h' key)" '600 32 1'
	cp key first
	exits_with 1 railctl keygen key
	has err 'there already; --force'
	ln -s key link
	exits_with 1 railctl keygen --force link
	exits_with 1 railctl keygen --force --group 'no such group' key
	exits_with 1 railctl keygen nowhere/key
	cmp key first
	umask 077
	exits_with 0 railctl keygen --force --group "$(id -g)" key
	same "$(stat -c '%a %g' key)" "640 $(id -g)"
	exits_with 1 cmp key first
	same "$(echo key*)" key
}

run_cases
