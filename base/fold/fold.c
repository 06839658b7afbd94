/*
 * Chooses the unit, and gives its kernels what they assume: the default floating-point mode, and
 * for streaming stores an aligned start and a fence. Any thread.
 */
#include "base/fold.h"

#include <string.h>

#include "base/cpu.h"
#include "base/fold/unit.h"

/* A piece of a copy's source stays in the first-level cache while it goes to each target. */
#define COPY_PIECE_BYTES (16 * KIB)

static const struct fold_unit *chosen = &fold_unit_portable;

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

/* Round to nearest, keep subnormals, trap nothing. The status bits only record what happened. */
#define MODE_DEFAULT 0x1f80U
#define MODE_STATUS 0x3fU

static uint64_t mode_read(void)
{
	return _mm_getcsr();
}

static void mode_write(uint64_t mode)
{
	_mm_setcsr((unsigned)mode);
}

/* Streaming stores are weakly ordered: without this, the caller's release would not cover them. */
static void streaming_fence(void)
{
	_mm_sfence();
}

bool fold_unit_usable(const struct fold_unit *unit)
{
	unsigned eax, ebx, ecx, edx;

	__builtin_cpu_init();
	if (unit == &fold_unit_avx512)
		return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
		       __builtin_cpu_supports("avx512vl");
	if (unit == &fold_unit_avx2)
		return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
		       (ecx & bit_F16C);
	return true;
}

static __attribute__((constructor)) void choose_unit(void)
{
	if (fold_unit_usable(&fold_unit_avx512))
		chosen = &fold_unit_avx512;
	else if (fold_unit_usable(&fold_unit_avx2))
		chosen = &fold_unit_avx2;
}

#elif defined(__aarch64__)

#define MODE_DEFAULT 0U
#define MODE_STATUS 0U

static uint64_t mode_read(void)
{
	uint64_t mode;

	__asm__ volatile("mrs %0, fpcr" : "=r"(mode));
	return mode;
}

static void mode_write(uint64_t mode)
{
	__asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

/* Kernels use ordinary stores on Arm, whose cores stream long runs of them unasked. */
static void streaming_fence(void)
{
}

bool fold_unit_usable(const struct fold_unit *unit UNUSED)
{
	return true;
}

#else
#error "Railyard builds for x86-64 and AArch64"
#endif

void fold_unit_use(const struct fold_unit *unit)
{
	chosen = unit;
}

const char *fold_unit_name(void)
{
	return chosen->name;
}

/* Runs up to a cache line of the first target on its own. Other targets that are aligned like the
 * first stream too; the rest take ordinary stores. */
static void run_from_line(fold_kernel *kernel, const struct fold *fold, size_t at, size_t end)
{
	size_t head = -((uintptr_t)fold->targets[0] + at) % CACHE_LINE;

	head = MIN(head - head % element_bytes(fold->type), end - at);
	if (head)
		kernel(fold, at, at + head);
	kernel(fold, at + head, end);
}

static bool is_in_place(const struct fold *fold)
{
	for (uint32_t i = 0; i < fold->source_count; i++)
		if (fold->sources[i].data == fold->targets[0])
			return true;
	return false;
}

/* Out of line, so that the common call saves no registers. */
static __attribute__((noinline)) void run_with_care(fold_kernel *kernel, const struct fold *fold,
						    size_t bytes)
{
	uint64_t mode = mode_read();
	bool foreign_mode = (mode & ~MODE_STATUS) != MODE_DEFAULT;
	struct fold adjusted = *fold;

	/* Streaming saves reading a target's lines. In place they have just been read, and pushing
	 * them out of the cache is slower than storing into them. */
	adjusted.streaming = fold->streaming && !is_in_place(fold);
	if (foreign_mode)
		mode_write(MODE_DEFAULT);
	run_from_line(kernel, &adjusted, 0, bytes);
	if (adjusted.streaming)
		streaming_fence();
	if (foreign_mode)
		mode_write(mode);
}

void fold_run(const struct fold *fold)
{
	fold_kernel *kernel = chosen->kernels[fold->type][fold->op];
	size_t bytes = fold->count * element_bytes(fold->type);

	if (fold->streaming || (mode_read() & ~MODE_STATUS) != MODE_DEFAULT)
		run_with_care(kernel, fold, bytes);
	else
		kernel(fold, 0, bytes);
}

/* Unless they are aligned alike, its string instruction is several times slower on some AMDs. */
static bool suits_memmove(const void *a, const void *b)
{
	return !cpu_moves_lines_slowly() && ((uintptr_t)a - (uintptr_t)b) % 32 == 0;
}

/* A client may post buffers that overlap, hence memmove(). */
void fold_copy(void *const *targets, uint32_t target_count, const void *source, size_t bytes,
	       bool streaming)
{
	size_t piece = target_count > 1 ? COPY_PIECE_BYTES : bytes;

	for (size_t at = 0; at < bytes; at += piece) {
		size_t length = MIN(piece, bytes - at);

		for (uint32_t i = 0; i < target_count; i++) {
			if (targets[i] == source)
				continue;
			if (length >= FOLD_COPY_LEAST_BYTES &&
			    (streaming || !suits_memmove(targets[i], source)))
				chosen->copy((char *)targets[i] + at, (const char *)source + at,
					     length, streaming);
			else
				memmove((char *)targets[i] + at, (const char *)source + at, length);
		}
	}
	if (streaming)
		streaming_fence();
}
