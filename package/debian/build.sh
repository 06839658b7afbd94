#!/usr/bin/env bash
# Usage: build.sh BUILD-DIR OUTPUT-DIR
# Packs what a finished build installs, whatever its prefix, and prints the package's path.
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "$0")")
readonly here source=$here/../.. build=$1 output=$2
readonly maintainer="${DEBFULLNAME:-Railyard maintainers} <${DEBEMAIL:-maintainers@railyard.invalid}>"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# dpkg-shlibdeps finds a package's own libraries only in this layout.
readonly root=$work/debian/railyard

option() {
	jq -r --arg name "$1" '.[] | select(.name == $name).value' \
		"$build/meson-info/intro-buildoptions.json"
}

# The programs find their libraries by relative paths, so only text names the prefix.
stage() {
	local prefix

	prefix=$(option prefix)
	meson install -C "$build" --no-rebuild --quiet --strip --destdir "$work/staged" >&2
	mkdir -p "$root/DEBIAN"
	mv "$work/staged$prefix" "$root/usr"
	if [[ -d $root/usr/etc ]]; then
		mv "$root/usr/etc" "$root/etc"
	else
		mv "$work/staged/etc" "$root/etc"
	fi
	find "$root/etc" "$root/usr/lib"/{pkgconfig,systemd,sysusers.d,tmpfiles.d} -type f -print0 |
		xargs -0 sed -i -e "s|$prefix/etc/|/etc/|g" -e "s|$prefix\b|/usr|g"
	find "$root/usr/lib" -type f -name '*.so*' -exec chmod 644 {} +
	install -D -m 644 "$here/lintian-overrides" "$root/usr/share/lintian/overrides/railyard"
}

add_documents() {
	local documents=$root/usr/share/doc/railyard

	install -D -m 644 -t "$documents" "$here/copyright" "$source"/docs/*.{md,svg}
	install -D -m 644 -t "$documents/examples" "$source/examples/allreduce.c" \
		"$source/examples/quad.conf" "$source"/package/kubernetes/*
	gzip -9n >"$documents/changelog.gz" <<-END
		railyard ($version) unstable; urgency=medium

		  * Release $version.

		 -- $maintainer  $(date -uR -d "@$SOURCE_DATE_EPOCH")
	END
	find "$root/usr/share/man" -type f -exec gzip -9n {} +
}

needed_libraries() {
	touch "$work/debian/control"
	(cd "$work" && dpkg-shlibdeps -O -xrailyard "$root"/usr/bin/* \
		"$root/usr/lib/librail.so.$version" "$root"/usr/lib/railyard/*.so*) |
		sed -n 's/^shlibs:Depends=//p'
}

add_control_files() {
	local text libraries

	install -m 755 -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
	install -m 644 -t "$root/DEBIAN" "$here/triggers"
	echo "librail ${version%%.*} railyard (>= $version)" >"$root/DEBIAN/shlibs"
	find "$root/etc" -type f -printf '/etc/%P\n' | sort >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
	libraries=$(needed_libraries)
	text=$(<"$here/control")
	text=${text/@VERSION@/"$version"}
	text=${text/@ARCHITECTURE@/"$architecture"}
	text=${text/@MAINTAINER@/"$maintainer"}
	text=${text/@SIZE@/"$(du -sk --apparent-size "$root/usr" | cut -f 1)"}
	echo "${text/@LIBRARIES@/"$libraries"}" >"$root/DEBIAN/control"
}

shopt -s inherit_errexit
version=$(jq -r .version "$build/meson-info/intro-projectinfo.json")
architecture=$(dpkg --print-architecture)
: "${SOURCE_DATE_EPOCH:=$(git -C "$source" log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH
readonly package=$output/railyard_${version}_$architecture.deb

stage
add_documents
add_control_files
mkdir -p "$output"
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
