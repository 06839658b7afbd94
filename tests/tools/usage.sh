#!/usr/bin/env bash
# railctl's help, and its answers to bad command lines.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/harness.sh"

# refuses REGEX ARGUMENT...
refuses() {
	exits_with 2 railctl "${@:2}"
	has err "$1"
}

test_help_fits_80_columns() {
	local command

	for command in "" run bench status doctor keygen lease; do
		exits_with 0 railctl ${command:+"$command"} --help
		has out '^Usage: railctl'
		lacks out '.{81}'
	done
	exits_with 0 railctl --version
	has out '^railctl [0-9]+\.[0-9]+'
}

test_bad_commands() {
	refuses Usage
	refuses "'walk' is not a command" walk
	refuses "'\?\[2J' is not a command" $'\e[2J'
	refuses '--jason is not a known flag' status --jason
	refuses '--dir needs a value' status --dir
}

test_bad_run_flags() {
	refuses '-n RANKS' run -- true
	refuses "from 1 to 16384, not '0'" run -n 0 -- true
	refuses "not '-1'" run -n 2 --nodes -1 -- true
	refuses 'name the program' run -n 2
	refuses 'auto or none' run -n 2 --bind core -- true
	refuses '--dir .* --nodes' run -n 2 --nodes 2 --dir . -- true
	RAIL_DIR=. refuses '--set cannot change' run -n 2 --set engine.slots=1 -- true
}

test_bad_bench_flags() {
	refuses 'railctl run -n 2 -- railctl bench allreduce' bench all-reduce
	refuses 'needs an operation.* pingpong' bench
	refuses "'allreduc' is not an operation" bench allreduc
	refuses "-b takes a size.* not '4X'" bench allreduce -b 4X
	refuses '-e takes a size' bench allreduce --maxbytes 99999999999999T
	refuses 'larger than the last' bench allreduce -b 2M -e 1M
	refuses '-i takes a size' bench allreduce -i 0
	refuses '-d takes int8.* or all' bench allreduce -d float128
	refuses 'need an integer type' bench allreduce -o xor
	refuses 'rail, malloc, device or cudamalloc' bench allreduce --memory gpu
	refuses '-g can only be 1' bench allreduce -g 8
	refuses '-q is not a known flag' bench allreduce -q
	refuses 'the last is rank 1' run -n 2 -- railctl bench broadcast -r 2
	refuses 'even number' run -n 3 -- railctl bench pingpong
}

test_bad_one_sided_bench_flags() {
	refuses '--hidden does not apply to put' bench put --hidden 8
	refuses '--datatype does not apply to moe' bench moe -d half
	refuses '--pressure does not apply to allreduce' bench allreduce --pressure 1
	refuses '--team needs a --kind' bench barrier --team node
	refuses '-t can only be 1' bench allreduce -t 2
	refuses '--contexts cannot exceed -t' bench signal --contexts 2
	refuses 'checked and bounded' bench put --pressure 1 -N 0
	refuses 'counting, flag or both' bench moe --gate door
	refuses '--topk cannot exceed' bench moe --experts 4
}

run_cases
