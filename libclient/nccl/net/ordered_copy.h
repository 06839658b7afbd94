/* A copy that another processor may watch while it is made. */
#pragma once

#include <stddef.h>

/*
 * Stores each aligned 8-byte word of `to` whole and once, and makes none visible before all that
 * lie below it. NCCL's LL protocol needs the first, since a word holds data and its flag; LL128
 * needs the second, since a line's flag is its last word. memcpy() promises neither.
 */
void ordered_copy(void *to, const void *from, size_t bytes);

/*
 * A copy engine keeps no order. So a watched message goes to the GPU twice, first with the flag of
 * every LL128 line inverted. This inverts them, and puts them back. To LL, such a word is one that
 * has not arrived.
 */
void invert_line_flags(void *message, size_t bytes);
