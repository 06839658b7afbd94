#pragma once

#include <string.h>

#include "base/fold.h"

/* As memcpy(), with no call for a few words, and with any pointers for no bytes. */
static inline void copy_bytes(void *to, const void *from, size_t bytes)
{
	if (bytes >= 8 && bytes <= 16) {
		memcpy(to, from, 8);
		memcpy((char *)to + bytes - 8, (const char *)from + bytes - 8, 8);
	} else if (bytes >= 4 && bytes < 8) {
		memcpy(to, from, 4);
		memcpy((char *)to + bytes - 4, (const char *)from + bytes - 4, 4);
	} else if (bytes >= FOLD_COPY_LEAST_BYTES) {
		fold_copy(&to, 1, from, bytes, false);
	} else if (bytes) {
		memcpy(to, from, bytes);
	}
}
