#!/usr/bin/env bash
# railctl bench's put, signal, barrier and moe: their figures, their pressure, and their checks.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

readonly SMALL_MOE=(moe --hidden 256 --experts 12 --topk 3 --tokens 10)

# checks_out RANKS NODES OP FLAG...
checks_out() {
	exits_with 0 railctl run -n "$1" --nodes "$2" -- \
		railctl bench -n 5 -w 1 -T 60 --json "${@:3}"
	holds out '.wrong == 0 and (.results | length > 0 and all(.wrong == 0 and .p50_us > 0 and
		.p99_us >= .p50_us and (.messages_per_s * .seconds / .messages * 1000 | round) == 1000))'
}

# gives JQ-EXPRESSION JSON
gives() {
	same "$(jq -c "[.results[] | $1]" out)" "$2"
}

test_put() {
	checks_out 2 1 put --messages 5000
	gives '[.name, .size, .messages, .samples]' '[["put",64,5000,5]]'
	checks_out 4 2 put -b 0 -e 100K -f 300 --messages 9 -t 3 --contexts 2 --signal strong
	gives '[.size, .messages]' '[[0,54],[1,54],[300,54],[90000,54]]'
}

test_signal_and_its_table() {
	exits_with 0 railctl run -n 2 --nodes 2 -- railctl bench signal -n 7 -w 1 --api device -J file
	has out '^# +name +size +messages +p50 +p99 +mean +rate +algbw +#wrong$'
	has out '^ +signal +0 +14( +[0-9.]+){5} +0$'
	has out '^# Out of bounds values : 0 OK$'
	holds file '.parameters.api == "device" and .results[0].samples == 7'
}

test_barriers() {
	checks_out 3 2 barrier --kind all
	gives '[.name, .messages]' '[["counting",15],["release",15],["collective",15]]'
}

test_moe() {
	checks_out 4 2 "${SMALL_MOE[@]}" --gate both --format fp8 --cached --routing hot
	gives '[.name, .size, .messages]' \
		'[["dispatch",264,1200],["combine-counting",512,600],["combine-flag",512,600]]'
	checks_out 2 1 moe --hidden 8 --tokens 1
	holds out '.parameters.experts == 256'
}

test_pressure_ends_at_its_count() {
	checks_out 4 2 put --pressure 600 -n 2 --ring 64 -t 4
	gives .messages "[$((4 * 4 * 2 * 1024))]"
	checks_out 3 2 barrier --kind release --team rail --pressure 600
	gives .messages "[$((3 * 8 * 5))]"
	checks_out 3 2 "${SMALL_MOE[@]}" --pressure 600
	gives .samples '[15,15]'
}

test_pressure_ends_at_its_time() {
	checks_out 2 1 signal --pressure 1 -n 1000000000 -t 2
}

# is_caught OP FLAG...
is_caught() {
	ASAN_OPTIONS=verify_asan_link_order=0 exits_with 1 railctl run -n 2 -- \
		env LD_PRELOAD=./corrupter.so railctl bench -n 2 -w 0 -T 60 "$@"
	has out '^# Out of bounds values : [1-9][0-9]* FAILED$'
	has err "rank .: $1 gave wrong values"
}

test_a_faulty_library_fails_the_run() {
	ln -s "$CORRUPTER" corrupter.so
	is_caught put --messages 10
	is_caught signal -n 1
	is_caught barrier --kind release
	is_caught "${SMALL_MOE[@]}"
	has out '^ +dispatch .* 2$'
	has out '^ +combine-counting .* 2$'
}

run_cases
