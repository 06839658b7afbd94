#!/bin/bash
# Usage: abi.sh SOURCE_ROOT NVCC CC...
# Compares every constant, type, field, symbol and signature that gpu/ declares with cuda.h's.
set -euo pipefail

root=$1 nvcc=$2
shift 2
toolkit=$(dirname "$(realpath "${nvcc:-/}")")/../include
if [[ -z $nvcc || ! -e $toolkit/cuda.h ]]; then
	echo 'skipped: there is no cuda.h'
	exit 77
fi
ours=$root/gpu/cuda_abi.h
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

{
	sed -nE 's/^\t(CU\w+) = .*/VALUE(\1)/p; s/^#define (CU\w+) .*/VALUE(\1)/p' "$ours"
	sed -nE 's/^(\} |typedef [a-z ]+ |typedef .*\*)(CU\w+);$/TYPE(\2)/p' "$ours" |
		grep -v CUgraphEdgeData
} >"$scratch/declared.h"
(($(wc -l <"$scratch/declared.h") > 100))

cat >"$scratch/probe.c" <<'END'
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "gpu/cuda_functions.h"

#define VALUE(name) printf(#name " = %lld\n", (long long)(name));
#define TYPE(name) printf(#name ": %zu bytes, aligned to %zu\n", sizeof(name), _Alignof(name));
#define FIELD(type, field) \
	printf(#type "." #field ": %zu bytes at %zu\n", sizeof(((type *)0)->field), offsetof(type, field));
#define STEP(field) \
	FIELD(CUstreamBatchMemOpParams, waitValue.field) FIELD(CUstreamBatchMemOpParams, writeValue.field)
#define TEXT(name) #name

#ifdef CUDA_VERSION
#define X(name, suffix, ...) \
	_Static_assert(_Generic(name, CUresult(*)(__VA_ARGS__): 1, default: 0), #name); \
	puts(TEXT(name));
#else
#define X(name, suffix, ...) puts(#name #suffix);
#endif

/* The toolkit's choice for these depends on its release; the driver exports both. */
#undef cuEventElapsedTime
#if CUDA_VERSION >= 12080
CUresult cuEventElapsedTime(float *, CUevent, CUevent);
#endif
#if CUDA_VERSION && CUDA_VERSION < 13000
#undef cuStreamGetCaptureInfo
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v3
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#endif

int main(void)
{
#include "declared.h"
	FIELD(CUmemLocation, type) FIELD(CUmemLocation, id)
	FIELD(CUmemAccessDesc, location) FIELD(CUmemAccessDesc, flags)
	FIELD(CUmemAllocationProp, type) FIELD(CUmemAllocationProp, requestedHandleTypes)
	FIELD(CUmemAllocationProp, location) FIELD(CUmemAllocationProp, win32HandleMetaData)
	FIELD(CUmemAllocationProp, allocFlags.compressionType)
	FIELD(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)
	FIELD(CUmemAllocationProp, allocFlags.usage) FIELD(CUmemAllocationProp, allocFlags.reserved)
	STEP(operation) STEP(address) STEP(value) STEP(value64) STEP(flags) STEP(alias)
	CUDA_FUNCTIONS(X)
	return 0;
}
END

for header in cuda.h gpu/cuda_abi.h; do
	"$@" -I"$root" -isystem "$toolkit" -include "$header" -o "$scratch/probe" "$scratch/probe.c"
	"$scratch/probe" >"$scratch/${header##*/}.txt"
done
diff "$scratch/cuda.h.txt" "$scratch/cuda_abi.h.txt"
