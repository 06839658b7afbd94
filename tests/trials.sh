# shellcheck shell=bash
# The commands of ./dev that try the product under faults, and the models. See docs/testing.md.

command_simulate() {
	if [[ ${1-} != --planted ]] &&
		{ (($# > 2)) || [[ ! ${1-1} =~ ^[1-9][0-9]{0,17}$ || ! ${2-1} =~ ^[0-9]{1,18}$ ]]; }; then
		say "simulate takes how many seeds and the first, or --planted and the bugs to plant"
		exit 2
	fi
	install_missing
	compile tests/sim/chaos/test_chaos
	[[ ${1-} != --planted ]] || exec tests/sim/chaos/planted.py build "${@:2}"
	RAIL_TEST_SEEDS=${1-1000} RAIL_TEST_SEED=${2-1} exec build/tests/sim/chaos/test_chaos
}

command_soak() {
	install_missing iproute2
	compile daemon/raild tests/soak/soak
	exec build/tests/soak/soak "$@"
}

command_failing() {
	install_missing
	compile daemon/raild tests/failing/failing
	exec build/tests/failing/failing "$@"
}

# The sanitizer's memory must not lie where a recent kernel's randomization can put the program.
command_races() {
	install_missing util-linux
	configure build-races -Dcuda=disabled -Db_sanitize=thread -Db_lundef=false -Doptimization=1 \
		"-Dc_args=-Wno-tsan -g1"
	ninja -C build-races tests/races/races >&2
	export TSAN_OPTIONS="suppressions='$PWD/tests/races/by_design.txt' ${TSAN_OPTIONS-}"
	exec setarch --addr-no-randomize build-races/tests/races/races "$@"
}

command_models() {
	install_missing spin
	exec tests/models/check.sh "$@"
}
