#!/bin/sh
# The bundle's one command: see README.md beside it, or --help.
set -eu

here=$(dirname "$(readlink -f "$0")")
case $here in
*[:\;]*)
	echo "run: the loader cannot search $here; move it to a path with no ':' or ';'" >&2
	exit 1
	;;
esac

needed=$(cat "$here/lib/GLIBC")
found=$(getconf GNU_LIBC_VERSION 2>/dev/null) || found="glibc $needed"
found=${found#glibc }
if [ "$(printf '%s\n' "$needed" "$found" | sort -V | head -n 1)" != "$needed" ]; then
	echo "run: this bundle needs glibc $needed, and the host has $found;" \
		"make the bundle on a system as old as the host" >&2
	exit 1
fi

# What follows the bundle's own may be where a container keeps the driver.
LD_LIBRARY_PATH=$here/lib:$here/lib/railyard${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH
exec "$here/bin/gpu-report" "$@"
