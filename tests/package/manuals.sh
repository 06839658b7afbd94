#!/usr/bin/env bash
# The manual pages and the completion, against what the programs themselves accept.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

# render PAGE leaves its text in a file of that name.
render() {
	command -v groff >/dev/null || skip "groff is not installed"
	groff -man -ww -Tascii -P-cbou -rLL=2000n "$BUILD_ROOT/package/$1" >"$1" 2>err
	same "$(cat err)" ''
}

commands() {
	railctl --help | sed -n '4,/^$/p' | awk 'NF { print $1 }'
}

# says_all HELP-FILE PAGE-FILE: every word, in order.
says_all() {
	[[ $(tr -d ' \n' <"$2") == *"$(sed 's/^Usage://' "$1" | tr -d ' \n')"* ]] ||
		fail "$2 differs from:"$'\n'"$(cat "$1")"
}

# named_by SETTING prints the names that raild lists when it refuses that one.
named_by() {
	exits_with 2 "$RAILD" --set "$1=1"
	sed -E 's/.* (has|are) //; s/,//g' err
}

# completes WORD... prints what is offered for the last.
completes() {
	COMP_WORDS=("$@")
	COMP_CWORD=$(($# - 1))
	"_${1##*/}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
	echo "${COMPREPLY[*]}"
}

test_the_pages_say_all_that_help_does() {
	local command

	render raild.8
	"$RAILD" --help >help
	says_all help raild.8
	render railctl.1
	same "$(sed -n '/^COMMANDS/,/^EXIT/s/^   \([a-z]*\)$/\1/p' railctl.1)" "$(commands)"
	has railctl.1 '^ +RAIL_DIR'
	for command in $(commands); do
		exits_with 0 railctl "$command" --help
		lacks out '.{81}'
		says_all out railctl.1
	done
}

test_every_setting_has_its_entry() {
	local section key count=0

	render railyard.conf.5
	for section in $(named_by no.such); do
		[[ $section != tenant ]] || continue
		for key in $(named_by "$section.nonesuch"); do
			has railyard.conf.5 "^ {7}([a-z.]+, )?$section\.$key\b"
			count=$((count + 1))
		done
	done
	((count > 20)) || fail "raild named only $count settings"
	for key in $(named_by tenant.any.nonesuch); do
		has railyard.conf.5 "^ {7}([a-z]+ or )?$key\b"
	done
}

test_completion() {
	# shellcheck source=package/completion.bash
	source "$SOURCE_ROOT/package/completion.bash"
	same "$(completes railctl '')" "$(commands | xargs) --help --version"
	same "$(completes railctl doc)" doctor
	same "$(completes railctl doctor --)" '--dir --help --json --timeout'
	same "$(completes railctl doctor --json --t)" --timeout
	same "$(completes railctl doctor --timeout '')" ''
	same "$(completes railctl run --bind '')" 'auto none'
	same "$(completes railctl run -n 2 -- train --r)" ''
	same "$(completes railctl bench allg)" 'allgather allgatherv'
	same "$(completes railctl bench moe --gate '')" 'counting flag both'
	same "$(completes railctl bench mo)" moe
	same "$(completes railctl plan --json re)" reduce
	same "$(completes railctl topo --do)" --dot
	same "$(completes railctl bench -d allg)" ''
	same "$(completes railctl bench allreduce --warm)" --warmup_iters
	same "$(completes "$RAILD" --k)" --key-file
}

run_cases
