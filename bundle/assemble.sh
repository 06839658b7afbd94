#!/usr/bin/env bash
# Usage: assemble.sh BUILD-DIR FOLDER
# Makes FOLDER, or replaces the bundle there, from a build of the target 'gpu-bundle'.
set -euo pipefail
shopt -s inherit_errexit
umask 022

source=$(dirname "$(readlink -f "$0")")/..
readonly source build=$1 folder=${2%/} contents=$1/bundle/contents.txt
readonly MOST_MIB=50
# The host's own must be used, since its driver is loaded beside them.
readonly OF_GLIBC='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util)\.so\..*)$'

fail() {
	echo "assemble.sh: $*" >&2
	exit 1
}

# Each line of the contents is a folder of the bundle and a file of the build.
add_built_files() {
	local place path name

	while read -r place path; do
		name=$(objdump -p "$path" | awk '$1 == "SONAME" { print $2 }')
		name=${name:-$(basename "$path")}
		install -D -m 755 "$path" "$work/$place/${name#test_}"
		strip --strip-debug "$work/$place/${name#test_}"
	done <"$contents"
}

# Its Debian package's, or else a note of where it came from.
add_licence() {
	local package

	package=$(dpkg-query -S "*/$(basename "$(readlink -f "$1")")" 2>/dev/null |
		awk -F : 'NR == 1 { print $1 }') || true
	if [[ -n $package && -f /usr/share/doc/$package/copyright ]]; then
		install -m 644 "/usr/share/doc/$package/copyright" "$work/licenses/$package"
	else
		echo "assemble.sh: found no licence notice for $1; add it before passing this on" >&2
	fi
}

add_system_libraries() {
	local name path needed

	needed=$(cut -d ' ' -f 2- "$contents" | env -u LD_LIBRARY_PATH xargs -d '\n' ldd |
		sed -En 's/^\s(\S+) => (.*[^)]$|.* \()/\1 \2/p' | sed 's/ (0x.*//; s/ (.*//' | sort -u)
	while read -r name path; do
		[[ ! $name =~ $OF_GLIBC && ! -e $work/lib/$name && ! -e $work/lib/railyard/$name ]] ||
			continue
		[[ -f $path && $name != libcuda.* ]] || fail "cannot bundle $name ($path)"
		install -m 755 "$path" "$work/lib/$name"
		add_licence "$path"
	done <<<"$needed"
}

newest_glibc_needed() {
	find "$work"/{bin,lib,checks} -type f -exec objdump -p {} + |
		sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1
}

[[ -f $contents ]] || fail "$build has no GPU programs: it needs nvcc 12.8 or later, and cmocka"
[[ ! -e $folder || -f $folder/bin/gpu-report ]] ||
	fail "$folder exists and is not a bundle; name another folder"
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

install -D -m 644 "$source/LICENSE" "$work/licenses/railyard"
install -m 644 "$source/docs/gpu-bundle.md" "$work/README.md"
install -m 755 "$source/bundle/run.sh" "$work/run"
add_built_files
add_system_libraries
glibc=$(newest_glibc_needed)
echo "$glibc" >"$work/lib/GLIBC"
version=$(jq -r .version "$build/meson-info/intro-projectinfo.json")
revision=$(git -C "$source" describe --always --dirty 2>/dev/null) || true
echo "$version${revision:+ ($revision)}" >"$work/VERSION"

mib=$(du -sm --apparent-size "$work" | cut -f 1)
((mib < MOST_MIB)) || fail "the bundle would take $mib MiB, and the limit is $MOST_MIB"
# Results of earlier runs stay.
mkdir -p "$folder"
for entry in "$work"/*; do
	rm -rf "${folder:?}/${entry##*/}"
	mv "$entry" "$folder/"
done
echo "$folder ($mib MiB, for glibc $glibc or later)"
