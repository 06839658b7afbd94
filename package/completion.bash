# shellcheck shell=bash
# Completion for railctl and raild. Commands, flags and choices come from their --help.

# _railyard_offer WORD CANDIDATES
_railyard_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$2" -- "$1")
}

# _railyard_flags WORD PREVIOUS HELP fails if WORD is neither a flag nor a flag's value.
_railyard_flags() {
	local word=$1 previous=$2 flags value

	flags=$(sed -nE 's/^  (-[a-zA-Z], )?(--[a-z_-]+)( [^ ]+)?.*/\1\2\3/p' <<<"$3")
	if [[ $previous =~ ^--?[a-zA-Z_-]+$ ]]; then
		value=$(sed -nE "s/^(.* )?$previous(, [^ ]+)? ([^ -][^ ]*)\$/\3/p" <<<"$flags")
	fi
	case ${value-} in
	'')
		[[ $word == -* ]] || return
		_railyard_offer "$word" "$(grep -oE -- '--[a-z_-]+' <<<"$flags --help" | sort -u)"
		;;
	DIR) compopt -o dirnames 2>/dev/null ;;
	FILE | PATH | PROGRAM) compopt -o default 2>/dev/null ;;
	GROUP) mapfile -t COMPREPLY < <(compgen -g -- "$word") ;;
	*'|'*) _railyard_offer "$word" "${value//|/ }" ;;
	esac
	return 0
}

_raild() {
	COMPREPLY=()
	_railyard_flags "$2" "$3" "$("$1" --help 2>/dev/null)" || true
}

_railctl() {
	local word=$2 previous=$3 help i

	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		help=$("$1" --help 2>/dev/null | awk '/^  [a-z]/ && $1 != "railctl" { print $1 }')
		_railyard_offer "$word" "$help --help --version"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((i + 1))
		else
			compopt -o bashdefault -o default 2>/dev/null
		fi
		return 0
	done
	help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null)
	_railyard_flags "$word" "$previous" "$help" && return
	case ${COMP_WORDS[1]} in
	bench | plan) _railyard_offer "$word" "$(sed -n '/^OP:/,/^$/{s/^OP://;p}' <<<"$help")" ;;
	doctor) mapfile -t COMPREPLY < <(compgen -A hostname -- "$word") ;;
	replay)
		mapfile -t COMPREPLY < <(
			compgen -d -S / -- "$word" || true
			compgen -f -- "$word" | sed -nE 's/\.0\.et(\.gz)?$//p'
		)
		[[ ${COMPREPLY[*]} != */ ]] || compopt -o nospace 2>/dev/null
		;;
	keygen) compopt -o default 2>/dev/null ;;
	esac
	return 0
}

complete -F _raild raild
complete -F _railctl railctl
