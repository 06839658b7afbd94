#!/bin/bash
# Which NICs are nearest to each GPU, in a made-up sysfs. The argument is the program that asks.
set -eu

nearest=$1
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir -p "$root/bus/pci/devices"

# place NAME PATH NUMA_NODE
place() {
	mkdir -p "$root/devices/$2"
	echo "$3" >"$root/devices/$2/numa_node"
	if [[ $1 == gpu ]]; then
		ln -s "../../../devices/$2" "$root/bus/pci/devices/${2##*/}"
	else
		mkdir -p "$root/class/infiniband/$1"
		ln -s "../../../devices/$2" "$root/class/infiniband/$1/device"
	fi
}

# expect GPU WANTED NIC...
expect() {
	local found
	found=$("$nearest" "$root" "$1" "${@:3}")
	[[ $found == "$2" ]] || {
		echo "GPU $1 among ${*:3}: expected '$2', found '$found'"
		exit 1
	}
}

switch=pci0000:10/0000:10:01.0/0000:11:00.0
place gpu $switch/0000:12:00.0/0000:13:00.0 0
place beside $switch/0000:12:01.0/0000:14:00.0 0
place twin $switch/0000:12:02.0/0000:15:00.0 0
place same_root pci0000:10/0000:10:02.0/0000:16:00.0 0
place same_socket pci0000:20/0000:20:01.0/0000:21:00.0 0
place far pci0000:80/0000:80:01.0/0000:81:00.0 1
place gpu pci0000:90/0000:90:01.0/0000:91:00.0 1
place gpu pci0000:a0/0000:a0:01.0/0000:a1:00.0 -1

expect 0000:13:00.0 'beside' far same_socket same_root beside
expect 0000:13:00.0 'twin beside' twin same_root beside
expect 0000:13:00.0 'same_root' same_socket same_root far
expect 0000:13:00.0 'same_socket' far unknown same_socket
expect 0000:91:00.0 'far' beside far same_socket
expect 0000:a1:00.0 'beside far' beside far
expect 0000:ff:00.0 'beside far' beside far
