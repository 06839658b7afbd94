/*
 * Sixteen bytes in registers, and how they get there and back. Once loops are unrolled every index
 * is a constant, which is what keeps an array out of a GPU's local memory.
 */
#pragma once

#include "gpu/kernels/fold_arguments.h"
#include "gpu/kernels/fold_numbers.h"

#define PACK_WORDS 4U

struct __attribute__((aligned(FOLD_PACK_BYTES), may_alias)) pack {
	uint32_t words[PACK_WORDS];
};

typedef uint16_t __attribute__((may_alias)) any_u16;
typedef uint32_t __attribute__((may_alias)) any_u32;

#ifdef __CUDACC__
/* Spares each access the test for shared and local memory. */
template <typename T> TEMPLATE T *GLOBAL(T *pointer)
{
	__builtin_assume(__isGlobal(pointer));
	return pointer;
}
#else
#define GLOBAL(pointer) (pointer)
#endif

/* `words` as an array of fields of `width` bytes. */
TEMPLATE uint64_t field_get(const uint32_t *words, size_t width, size_t index)
{
	if (width == 8)
		return words[2 * index] | (uint64_t)words[2 * index + 1] << 32;
	if (width == 4)
		return words[index];
	return words[index * width / 4] >> index * width % 4 * 8 & ((1U << 8 * width) - 1);
}

/* A field narrower than a word must be zero beforehand, and `bits` must fit it. */
TEMPLATE void field_set(uint32_t *words, size_t width, size_t index, uint64_t bits)
{
	if (width == 8) {
		words[2 * index] = (uint32_t)bits;
		words[2 * index + 1] = (uint32_t)(bits >> 32);
	} else if (width == 4) {
		words[index] = (uint32_t)bits;
	} else {
		words[index * width / 4] |= (uint32_t)bits << index * width % 4 * 8;
	}
}

/* Flips the bits of `flip` in each field. */
TEMPLATE void pack_flip(struct pack *pack, unsigned width, uint64_t flip)
{
	const uint32_t low = (uint32_t)flip * (width == 1 ? 0x01010101 : width == 2 ? 0x10001 : 1);

	UNROLLED
	for (unsigned word = 0; word < PACK_WORDS; word++)
		pack->words[word] ^= width == 8 && word % 2 ? (uint32_t)(flip >> 32) : low;
}

TEMPLATE struct pack pack_load(const char *from)
{
	return *GLOBAL((const struct pack *)from);
}

TEMPLATE void pack_store(char *to, struct pack pack)
{
	*GLOBAL((struct pack *)to) = pack;
}

TEMPLATE uint64_t element_read(const char *from, unsigned bytes)
{
	uint64_t bits = 0;

	UNROLLED
	for (unsigned i = 0; i < bytes; i++)
		bits |= (uint64_t)*GLOBAL((const uint8_t *)from + i) << 8 * i;
	return bits;
}

/* The first `bytes` of a pack, in the widest accesses that both they and the address allow. */
TEMPLATE struct pack pack_load_ragged(const char *from, unsigned bytes)
{
	const unsigned unevenness = (unsigned)(uintptr_t)from | bytes;
	struct pack pack = { { 0 } };

	if (unevenness % FOLD_PACK_BYTES == 0)
		return pack_load(from);
	if (unevenness % 4 == 0) {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES / 4; i++)
			if (4 * i < bytes)
				field_set(pack.words, 4, i, *GLOBAL((const any_u32 *)from + i));
	} else if (unevenness % 2 == 0) {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES / 2; i++)
			field_set(pack.words, 2, i,
				  2 * i < bytes ? *GLOBAL((const any_u16 *)from + i) : 0);
	} else {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES; i++)
			field_set(pack.words, 1, i,
				  i < bytes ? *GLOBAL((const uint8_t *)from + i) : 0);
	}
	return pack;
}

TEMPLATE void pack_store_ragged(char *to, unsigned bytes, struct pack pack)
{
	const unsigned unevenness = (unsigned)(uintptr_t)to | bytes;

	if (unevenness % FOLD_PACK_BYTES == 0) {
		pack_store(to, pack);
	} else if (unevenness % 4 == 0) {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES / 4; i++)
			if (4 * i < bytes)
				*GLOBAL((any_u32 *)to + i) = pack.words[i];
	} else if (unevenness % 2 == 0) {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES / 2; i++)
			if (2 * i < bytes)
				*GLOBAL((any_u16 *)to + i) = (uint16_t)field_get(pack.words, 2, i);
	} else {
		UNROLLED
		for (unsigned i = 0; i < FOLD_PACK_BYTES; i++)
			if (i < bytes)
				*GLOBAL((uint8_t *)to + i) = (uint8_t)field_get(pack.words, 1, i);
	}
}
