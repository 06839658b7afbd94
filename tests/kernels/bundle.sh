#!/usr/bin/env bash
# The GPU bundle, made from this build, moved, and run on the stand-in driver.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

PATH=${PATH#*:}
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
readonly bundle="$place/moved here"

"$SOURCE_ROOT/bundle/assemble.sh" "$BUILD_ROOT" "$place/made" >&2 || fail "the bundle was not made"
mv "$place/made" "$bundle"

# A copy whose checks are the scripts that the case then writes with add_check.
copy_bundle() {
	cp -al "$bundle" copy
	rm copy/checks/*
}

# add_check NAME SCRIPT
add_check() {
	printf '#!/bin/sh\n%s\n' "$2" >"copy/checks/$1"
	chmod +x "copy/checks/$1"
}

test_a_quick_run_takes_every_measurement() {
	RAIL_DIR=$PWD/nowhere exits_with 0 "$bundle/run" --quick --seconds 3000 -o results
	has out 'STAND-IN DRIVER.*figures mean nothing'
	lacks out ' (met|MISSED)'
	same "$(<out)" "$(<results/results.txt)"
	holds results/results.json '.machine | .stand_in and (.gpus | length) == 2'
	holds results/results.json '[.steps[] | select(.title)] | length == 14 and
		all(.outcome == "passed" and (.results | length) > 0)'
	holds results/results.json '[.steps[].results[]] | all(has("met") | not)'
	holds results/results.json '.steps[] | select(.name == "check-fold_kernels").cases.passed == 1'
	holds results/results.json '[.steps[] | select(.name == "import" or .name == "memfd")
		.results[].value] == [true, true, true]'
	same "$(ls tmp)" ""
}

test_it_needs_only_glibc_from_the_host() {
	LD_LIBRARY_PATH=$bundle/lib:$bundle/lib/railyard ldd "$bundle"/{bin,checks}/* >libraries
	has libraries "=> $bundle/lib/librail"
	grep '=>' libraries | grep -vF "=> $bundle/" >others
	same "$(grep -vE '^\slib[cm]\.so' others)" ""
}

# The build's own daemon is still there, and would hide a path that had been compiled in.
test_checks_start_the_bundled_daemon() {
	cp -al "$bundle" copy
	mv copy/bin/raild copy/bin/real
	printf '#!/bin/sh\ntouch "%s/used"\nexec "%s/copy/bin/real" "$@"\n' "$PWD" "$PWD" >copy/bin/raild
	chmod +x copy/bin/raild
	exits_with 0 copy/run --only check-net_devices --seconds 3000 -o results
	test -f used
}

test_with_no_gpu_it_says_so() {
	mkdir results
	touch results/results.json
	CUDA_VISIBLE_DEVICES='' exits_with 1 "$bundle/run" --quick -o results
	has err 'no usable GPU, so nothing was checked or measured: .+'
	same "$(<out)" ""
	same "$(ls results)" machine.log
}

test_a_failure_stops_nothing_else() {
	copy_bundle
	add_check a 'echo "failure: the cause"; exit 1'
	add_check b 'kill -SEGV $$'
	add_check c 'exit 77'
	add_check d true
	exits_with 1 copy/run --only 'check-*' -o results
	holds results/results.json '[.steps[].outcome] == ["failed", "failed", "skipped", "passed"]'
	has out 'check-a: failed \(the cause\)'
	has out 'check-b: failed \(died of signal 11'
}

test_a_failed_driver_call_is_named() {
	CUDA_STAND_IN_FAIL=cuMemImportFromShareableHandle:1 \
		exits_with 1 "$bundle/run" --quick --seconds 3000 --only import -o results
	has out 'import.: failed .*cuMemImportFromShareableHandle'
}

test_an_interrupted_run_reports_and_leaves_nothing() {
	local runner status=0

	copy_bundle
	add_check hangs "setsid sleep 600 & echo \$! >'$PWD/pid.new'; mv '$PWD/pid.new' '$PWD/pid'; wait"
	copy/run --only 'check-*' --seconds 3000 -o results >out 2>err &
	runner=$!
	eventually test -f pid
	kill "$runner"
	wait "$runner" || status=$?
	same "$status" 1
	has out 'check-hangs: failed \(interrupted'
	is_gone "$(<pid)"
	same "$(ls tmp)" ""
}

# On a slow enough machine the time runs out before the check has begun.
test_a_step_that_hangs_is_ended() {
	copy_bundle
	add_check hangs 'exec sleep 600'
	exits_with 1 copy/run --only 'check-*' --seconds 1 -o results
	cat out err >both
	has both 'out of time after|no time was left'
}

test_bad_arguments_are_refused() {
	exits_with 2 "$bundle/run" --only nothing -o results
	has err "no step's name matches 'nothing'"
	exits_with 2 "$bundle/run" --seconds soon
	mkdir precious
	exits_with 1 "$SOURCE_ROOT/bundle/assemble.sh" "$BUILD_ROOT" precious
	has err 'precious exists and is not a bundle'
}

run_cases
