#!/usr/bin/env bash
# Runs pytest, with this script's arguments, on the wheel that ./dev installed for $TEST_PYTHON.
# In a sanitized build it runs the extension's own tests, on the extension of that build.
set -euo pipefail
cd "$(dirname "$0")/../.."

skip() {
	echo "SKIPPED: $*"
	exit 77
}

if [[ -z $SANITIZE ]]; then
	[[ -n ${TEST_PYTHON-} ]] || skip "TEST_PYTHON is not set; run ./dev test --suite python"
	exec "$TEST_PYTHON" -m pytest --durations 10 "$@"
fi

extension=$BUILD_ROOT/libclient/python/_core.abi3.so
[[ -f $extension ]] || skip "Python's headers were not found, so the extension was not built"
[[ -n ${TORCHLESS_PYTHON-} ]] || skip "TORCHLESS_PYTHON is not set; run ./dev test --sanitize"

site=$(mktemp -d)
trap 'rm -r "$site"' EXIT
cp -r libclient/python/railyard "$site"
cp "$extension" "$site/railyard"

# The interpreter is not linked against ASan, and does not free what it allocates.
if [[ $SANITIZE == *address* ]]; then
	runtime=$($CC -print-file-name=libasan.so)
fi
LD_PRELOAD=${runtime-} ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0 \
	LD_LIBRARY_PATH=$BUILD_ROOT/libclient PYTHONMALLOC=malloc PYTHONPATH=$site \
	"$TORCHLESS_PYTHON" -m pytest --capture sys tests/python/test_{core,core_streams,buffers}.py "$@"
