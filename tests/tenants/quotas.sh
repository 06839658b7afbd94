#!/usr/bin/env bash
# Each quota, at a real daemon.
# shellcheck source=tests/tenants/support.sh
source "$(dirname "$0")/support.sh"

test_refusals_name_the_cure_and_outlive_the_job() {
	serve_config <<-END
		[tenant lab]
		uid = $UID
		clients = 2
		communicators = 2
		memory = 8MiB
	END
	occupy first "$OCCUPANT" join alloc=6291456
	RAIL_JOB=joiner exits_with "$OVER_LIMIT" "$OCCUPANT" join join
	has err 'communicators of tenant lab: need 1, limit 2, in use 2, held by job first of uid'
	has err 'raise tenant.lab.communicators$'
	eventually shows "$(tenant lab).quotas.clients.used == 1"
	RAIL_JOB=hoarder exits_with "$OVER_LIMIT" "$OCCUPANT" alloc=4194304
	has err 'memory of tenant lab: need 4194304, limit 8388608, in use 6291456.*tenant.lab.memory$'
	eventually shows "$(tenant lab).quotas.clients.used == 1"
	occupy second "$OCCUPANT"
	RAIL_JOB=late exits_with "$OVER_LIMIT" "$OCCUPANT"
	has err 'clients of tenant lab: need 1, limit 2'

	# The node had room each time, and must have got its part back.
	eventually shows '.budgets | [.clients.used, .communicators.used, .memory.used] == [2, 1, 6291456]'
	holds json '[.failures[].job] | sort == ["hoarder", "joiner", "late"]'
}

test_a_lowered_quota_takes_nothing_away() {
	serve_config </dev/null
	occupy first "$OCCUPANT" join
	local first=$occupant
	occupy second "$OCCUPANT" join
	railctl set "tenant.$ME.clients=1" budget.communicators=1
	now_shows "$(tenant "$ME").quotas.clients == {used: 2, limit: 1}"
	holds json '.budgets.communicators == {used: 2, limit: 1}'
	exits_with "$OVER_LIMIT" "$OCCUPANT"
	has err 'need 1, limit 1, in use 2'
	kill -KILL "$first" "$occupant"
	eventually shows "all($(tenant "$ME").quotas[]; .used == 0)"
	exits_with 0 "$OCCUPANT" join
}

test_leases_stay_within_the_quota() {
	add_efa efa0
	serve_config tenant.default.qps=20 </dev/null
	exits_with 0 railctl lease --contexts 2 -- railctl status --json
	holds out ".leases[0] | .qps == 20 and .signals == 8 and .tenant == \"$ME\""
	holds out "$(tenant "$ME").quotas.qps == {used: 20, limit: 20}"
	eventually shows '.leases == []'
	RAIL_JOB=greedy exits_with "$NO_ROOM" railctl lease --contexts 2 --signals 9 -- true
	has err "queue pairs of tenant $ME: need 22, limit 20.*raise tenant.$ME.qps.*at most --signals 8"
	now_shows '.failures[0].job == "greedy"'
}

test_a_nics_budget_changes_under_a_lease() {
	add_efa efa0
	serve_config </dev/null
	occupy holder railctl lease --contexts 2 --signals 8 -- "$OCCUPANT"
	railctl set budget.qps=10
	now_shows '.nics[0].qps == {used: 20, limit: 10}'
	exits_with "$NO_ROOM" railctl lease --nic efa0 --contexts 1 --signals 0 -- true
	has err 'need 2, limit 10, 20 held by'
	railctl set budget.qps=22
	exits_with 0 railctl lease --nic efa0 --contexts 1 --signals 0 -- true
}

test_a_job_over_its_pinned_quota_fails_and_says_so() {
	serve probe link.transport=ofi link.provider=tcp
	exits_with 1 railctl set budget.qps=257
	has err 'can pass 256 only with a restart'
	exits_with 1 railctl set budget.pinned=4K
	has err 'no room for a link'
	unset RAIL_DIR
	exits_with 1 railctl run -n 2 --nodes 2 --set link.transport=ofi --set link.provider=tcp \
		--set tenant.default.pinned=1M -- railctl bench sendrecv -b 8M -e 8M -n 1 -w 0 -c 0
	has err "pinned bytes of tenant $ME: need [0-9]+, limit 1048576.*raise tenant.$ME.pinned"
}

test_without_a_config_one_user_leaves_room_for_another() {
	need_users
	serve_config budget.clients=4 budget.communicators=4 </dev/null
	occupy secret "${alice[@]}" "$OCCUPANT" join join join
	exits_with "$OVER_LIMIT" "${alice[@]}" "$OCCUPANT" join
	has err 'raise tenant.uid-61001.communicators, which is three quarters of budget.communicators'
	eventually shows '.budgets.clients.used == 1'
	occupy secret "${alice[@]}" "$OCCUPANT"
	occupy secret "${alice[@]}" "$OCCUPANT"
	exits_with "$OVER_LIMIT" "${alice[@]}" "$OCCUPANT"
	occupy own "${bob[@]}" "$OCCUPANT" join
	exits_with "$OVER_LIMIT" "${bob[@]}" "$OCCUPANT"
	has err 'held by tenant uid-61001 \(3\), job own of uid 61002 \(1\); raise budget.clients'
}

test_one_user_leaves_descriptors_for_another() {
	local hoard=()

	need_users
	ulimit -n 256 # jobs may take 192
	serve_config </dev/null
	for _ in {1..139}; do
		hoard+=(alloc=4096)
	done
	exits_with "$OVER_LIMIT" "${alice[@]}" "$OCCUPANT" "${hoard[@]}" alloc=4096
	has err 'descriptors of tenant uid-61001: need 1, limit 144.*raise tenant.uid-61001.descriptors'
	eventually shows "$(tenant uid-61001).quotas.descriptors == {used: 0, limit: 144}"
	occupy hoarder "${alice[@]}" "$OCCUPANT" "${hoard[@]}"
	exits_with 0 "${bob[@]}" "$OCCUPANT" alloc=4096
	railctl upgrade
	now_shows "$(tenant uid-61001).quotas.descriptors.used == 144"
}

test_the_daemons_own_user_may_take_everything() {
	serve_config budget.communicators=4 </dev/null
	exits_with 0 "$OCCUPANT" join join join join
}

run_cases
