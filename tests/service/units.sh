#!/usr/bin/env bash
# The files in systemd/, as systemd's own tools judge them.
# shellcheck source=tests/tools/harness.sh
source "$(dirname "$0")/../tools/harness.sh"

SHIPPED=$(readlink -f "$(dirname "$0")/../../systemd")

need_systemd() {
	command -v systemd-analyze >/dev/null || skip "systemd is missing"
}

test_the_units_are_valid() {
	need_systemd
	sed -e "s|=/usr/bin/raild|=\"$RAILD\"|" -e "s|=/usr/bin/railctl|=\"$RAILCTL\"|" \
		"$SHIPPED/railyard.service" >railyard.service
	cp "$SHIPPED/railyard.socket" .
	exits_with 0 systemd-analyze verify --man=no --recursive-errors=no ./railyard.{service,socket}
	lacks err railyard
}

test_the_exposure_is_at_most_three() {
	need_systemd
	exits_with 0 systemd-analyze security --offline=true --threshold=30 "$SHIPPED/railyard.service"
}

# "+" lifts the rest of the sandbox, but not DevicePolicy.
test_only_the_preparation_may_make_device_files() {
	has "$SHIPPED/railyard.service" '^DeviceAllow=char-nvidia\* rwm$'
	lacks "$SHIPPED/railyard.service" '^[A-Za-z]*=.*CAP_MKNOD'
}

test_an_install_keeps_an_edited_config() {
	DESTDIR=$PWD "$SHIPPED/install-config.sh" "$SHIPPED/railyard.conf" /etc/railyard
	cmp "$SHIPPED/railyard.conf" etc/railyard/railyard.conf
	echo edited >etc/railyard/railyard.conf
	DESTDIR=$PWD "$SHIPPED/install-config.sh" "$SHIPPED/railyard.conf" /etc/railyard
	same "$(<etc/railyard/railyard.conf)" edited
}

run_cases
