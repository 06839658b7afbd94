#!/usr/bin/env bash
# The Debian package, made from this build and installed where nothing else can see it.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

PATH=${PATH#*:}:/usr/sbin:/sbin
unset RAIL_DAEMON LD_LIBRARY_PATH PKG_CONFIG_PATH

needs_package() {
	command -v dpkg-shlibdeps >/dev/null || skip "this is not Debian"
	[[ -f $PACKAGE ]] || fail "the package was not built"
}

# builds_and_runs_example RAILCTL ROOT
builds_and_runs_example() {
	local flags

	read -r -a flags < <(pkg-config --cflags --libs railyard)
	cc "$2/usr/share/doc/railyard/examples/allreduce.c" -o allreduce "${flags[@]}"
	cc "$SOURCE_ROOT/tests/tools/headers.c" -o headers "${flags[@]}"
	./headers
	exits_with 0 "$1" run -n 2 --nodes 2 -- ./allreduce
	same "$(sort out)" "$(printf 'rank %d of 2: the means run from 1 to 100000\n' 0 1)"
}

test_a_program_builds_against_its_files() {
	local name

	needs_package
	dpkg-deb --raw-extract "$PACKAGE" root
	for name in libc6 libinih1 libjansson4 libprotobuf-c1 libsodium23 liburing2 zlib1g; do
		has root/DEBIAN/control "^Depends:.* $name \(>= "
	done
	lacks root/DEBIAN/control '^Depends:.*(libibverbs|libfabric|libbpf|railyard)'
	same "$(cat root/DEBIAN/conffiles)" /etc/railyard/railyard.conf
	ls root/usr/share/{man/man{1/railctl.1,5/railyard.conf.5,8/raild.8}.gz,bash-completion/*/raild} \
		root/usr/lib/railyard/{libnccl.so.2,libnccl-net-rail.so}
	has root/usr/lib/systemd/system/railyard.service '^ExecStart=/usr/bin/raild .* /etc/railyard/'
	exits_with 1 grep -rI /usr/local root/etc root/usr/lib
	PKG_CONFIG_SYSROOT_DIR=$PWD/root PKG_CONFIG_LIBDIR=$PWD/root/usr/lib/pkgconfig \
		LD_LIBRARY_PATH=$PWD/root/usr/lib builds_and_runs_example root/usr/bin/railctl root
}

# From here on, what is written to the system's directories stays in this mount namespace.
cover_system() {
	local dir

	mkdir layers
	mount -t tmpfs tmpfs layers
	for dir in /etc /usr /var/lib /var/log /var/cache; do
		mkdir -p "layers$dir"/{upper,work}
		mount -t overlay overlay "$dir" \
			-o "lowerdir=$dir,upperdir=$PWD/layers$dir/upper,workdir=$PWD/layers$dir/work" ||
			skip "this needs overlay mounts"
	done
	mount -t tmpfs -o mode=755 tmpfs /run
	ip link set lo up
}

# These enable units, and only note the rest. The service is active while ./active exists.
stand_in_for_systemd() {
	mkdir -p bin /run/systemd/system
	tee bin/systemctl >bin/deb-systemd-invoke <<-END
		#!/bin/sh
		echo "\$*" >>"$PWD/asked"
		case "\$*" in
		*is-active*) test -e "$PWD/active" ;;
		*preset*) exec /usr/bin/systemctl "\$@" ;;
		esac
	END
	chmod +x bin/*
	PATH=$PWD/bin:$PATH
}

package() {
	: >asked
	exits_with 0 dpkg --no-triggers --force-unsafe-io "$@"
}

has_done_more_than() {
	railctl status --json | jq -e "any(.jobs[]; .collectives_done > $1)" >/dev/null
}

upgrade_under_a_job() {
	local daemon job

	setpriv --reuid railyard --regid railyard --clear-groups \
		/usr/bin/raild --config /etc/railyard/railyard.conf --key-file /etc/railyard/key \
		--listen 127.0.0.1:0 &
	daemon=$!
	eventually test -S /run/railyard/client.sock
	touch active
	railctl run -n 2 --dir /run/railyard -- railctl bench allreduce -b 64K -e 64K -N 0 >job 2>&1 &
	job=$!
	eventually has_done_more_than 0

	package --install "$PACKAGE"
	lacks asked 'start|stop'
	lacks err 'old daemon'
	# The file that it was started from has been replaced, and would show as deleted.
	same "$(readlink "/proc/$daemon/exe")" /usr/bin/raild
	eventually has_done_more_than "$(railctl status --json | jq '.jobs[0].collectives_done + 10')"
	railctl doctor --json --timeout 60 >json || true
	holds json '.view == "daemon" and any(.findings[]; .check == "key" and .result == "ok")'
	railctl status --json >json
	holds json '.failures == []'
	kill "$job"
	wait "$job" || true
	kill -KILL "$daemon"
	wait "$daemon" || true

	package --install "$PACKAGE"
	has err 'old daemon keeps running'
	lacks asked 'start|stop'
	rm active
}

live_through_its_life() {
	cover_system
	stand_in_for_systemd
	package --install "$PACKAGE"
	has asked '^start railyard.socket railyard.service'
	ls /etc/systemd/system/*.wants/railyard.{socket,service}
	same "$(stat -c %U /run/railyard)" railyard
	builds_and_runs_example railctl ''

	railctl keygen
	same "$(stat -c '%U:%G %a' /etc/railyard/key)" 'root:railyard 640'
	echo '# mine' >>/etc/railyard/railyard.conf
	upgrade_under_a_job
	has /etc/railyard/railyard.conf '^# mine'

	package --purge railyard
	has asked '^stop railyard.socket railyard.service'
	same "$(ls /etc/railyard)" key
	same "$(find /etc/systemd /run /usr/bin -name 'rail*')" ''
}

test_install_upgrade_and_purge() {
	needs_package
	((EUID == 0)) || skip "this needs root"
	unshare --mount --net true || skip "this needs namespaces"
	command -v systemd-tmpfiles >/dev/null || skip "systemd is not installed"
	[[ ! -e /usr/bin/raild && ! -e /etc/railyard ]] || skip "Railyard is installed here"
	unshare --mount --net "$SCRIPT" --apart-from "$(readlink /proc/self/ns/mnt)"
}

if [[ ${1-} == --apart-from ]]; then
	[[ $2 == mnt:* && $2 != "$(readlink /proc/self/ns/mnt)" ]] || fail "not in a new namespace"
	mkdir inside
	run_case live_through_its_life inside
	exit
fi

SCRIPT=$(readlink -f "$0")
built=$(mktemp -d)
trap 'rm -r "$built"' EXIT
PACKAGE=$(DPKG_DEB_COMPRESSOR_TYPE=none "$SOURCE_ROOT/package/debian/build.sh" "$BUILD_ROOT" "$built")
export PACKAGE
run_cases
