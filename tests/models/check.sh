#!/usr/bin/env bash
# check.sh [MODEL]...  Each model must hold in every state, and each of its mutants must fail.
# Prints TAP. A model that fails leaves its folder, with the trail, for 'spin -t -p'.
set -euo pipefail
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
count=0 status=0

if ! command -v spin >/dev/null; then
	echo "1..0 # SKIP spin is not installed"
	exit 0
fi

# report RESULT WHAT
report() {
	((count += 1))
	if (($1)); then
		status=1
		printf 'not '
	fi
	echo "ok $count - $2"
}

# search MUTANT prints "STATES ERRORS", or nothing if the search was cut short without an error.
search() {
	MUTANT=$1 ./pan -n -m100000 -w24 >"log-$1" || true
	awk '/max search depth too small|out of memory|VECTORSZ/ { short = 1 }
	     /errors: / { errors = $NF }
	     /states, stored/ { states = $1 }
	     END { if (!short && states) print states, errors }' "log-$1"
}

check() {
	local model=$1 scratch name number result

	scratch=$(mktemp -d)
	cp "$here"/*.pml "$scratch"
	cd "$scratch"
	spin -a "$model.pml" >&2
	cc -w -O1 -DSAFETY -DNOFAIR -DCOLLAPSE -DMEMLIM=2048 -o pan pan.c
	result=$(search 0)
	if [[ $result != *' 0' ]]; then
		report 1 "$model: see $scratch"
		return
	fi
	report 0 "$model holds in all ${result% *} states"
	while read -r _ name number _; do
		[[ $(search "$number") == *' 1' ]] && result=0 || result=1
		report "$result" "$model fails with $name"
	done < <(sed -n '/^\/\* Mutants/,/^$/{/^#define/p}' "$model.pml")
	rm -r "$scratch"
}

models=(claims threads wake)
(($#)) || set -- "${models[@]}"
for model; do
	if [[ ! $model =~ ^($(IFS='|' && echo "${models[*]}"))$ ]]; then
		echo "usage: ./dev models [MODEL]..., of: ${models[*]}" >&2
		exit 2
	fi
done
for model; do
	check "$model"
done
echo "1..$count"
exit "$status"
