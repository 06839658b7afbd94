#!/usr/bin/env bash
# run.sh PROGRAM WORK TARGET SECONDS: fuzzes one target for so much CPU time, and reports its
# effort and coverage. The corpus, the log and any input that fails are kept in
# WORK/TARGET.
set -euo pipefail
program=$(realpath "$1") work=$(realpath -m "$2/$3") target=$3 seconds=$4

# What each target is for, as a pattern of source files.
declare -A subjects=(
	[control]='daemon/clients/(allocation|allocation_device|client|domains|join|lease|site_record)[.]c|daemon/gpus/device_memory'
	[descriptors]='ipc/(collective|entry_list|match|pair|program|run)[.]c|proxy/engine/(after/|device/(runs|steps)|collectives|messages|rma/ring)'
	[greeting]='daemon/peers/(greeting|handshake)[.]c'
	[peers]='daemon/peers/(mail|peer|queue_pair)[.]c|proxy/transport/(verbs|ofi)/receive|daemon/membership/|daemon/relays/|proxy/link/|proxy/transport/tcp_stream|proxy/engine/(links|network|envelopes|departures|inquiry|survey|relays/|rma/(arrivals|inbox))'
	[state]='keep[.]c|proxy/archive|daemon/handover/(contents|parcel)'
	[status]='daemon/status/(dispatch|request|events)|daemon/tenants/settings|daemon/why/question|daemon/service/drain|daemon/trace/(session|subject)'
	[files]='ini/|daemon/config(_load|_rails|_reach|_tenants)?[.]c|topology/(cabling|file|json|select|relays)'
	[trace]='tools/chakra/(reader|groups)|tools/replay/'
)
if [[ ! -v subjects[$target] ]]; then
	echo "there is no target '$target'; choose one of: ${!subjects[*]}" >&2
	exit 2
fi

mkdir -p "$work/corpus"
scratch=$(mktemp -d -p /dev/shm railyard-fuzz-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
export FUZZ_TARGET=$target FUZZ_SEEDS=$work/corpus FUZZ_SCRATCH=$scratch FUZZ_CPU_SECONDS=$seconds
export UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=quarantine_size_mb=32:allocator_may_return_null=1:handle_abort=1

status=0
TIMEFORMAT='%0R %1U %1S'
{ time "$program" "$work/corpus" -max_len=8192 -timeout=0 -report_slow_units=86400 \
	-close_fd_mask=3 -print_funcs=0 -print_final_stats=1 -print_coverage=1 \
	-artifact_prefix="$work/" >"$work/log" 2>&1 || status=$?; } 2>"$work/times"
if ((status)); then
	# Alone, it also shows the daemons' log and any child's report.
	input=$(sed -n 's/.*Test unit written to //p' "$work/log")
	[[ ! -f $input ]] || env -u FUZZ_SEEDS "$program" "$input" >&2 || true
	echo "$target failed; see $work/log. To repeat it: FUZZ_TARGET=$target $program $input" >&2
	exit "$status"
fi

read -r wall user system <"$work/times"
awk -v target="$target" -v subject="/(${subjects[$target]})" \
	-v wall="$wall" -v user="$user" -v kernel="$system" '
	/^stat::number_of_executed_units/ { runs = $2 }
	/^(UN)?COVERED_FUNC/ && $NF ~ subject && $NF !~ /tests\// {
		reached += $3 > 0
		all++
	}
	/^#[0-9]+.* cov: / { edges = $4 }
	END {
		printf "%s: clean after %d s, %d s of CPU and %d executions; %d edges, and %d of its %d functions\n",
			target, wall, user + kernel, runs, edges, reached, all
	}' "$work/log"
