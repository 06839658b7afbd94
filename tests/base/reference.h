/*
 * The rules of base/fold.h, one element at a time and sharing no code with it. For tests, in the
 * default floating-point mode.
 */
#pragma once

#include "base/fold.h"

/* Does what fold_run() must, to the bit. */
void reference_fold(const struct fold *fold);

uint64_t get_bits(enum element_type type, const void *data, size_t index);
/* Between a float type's bit pattern and its value. Encoding rounds as a fold does. */
double reference_decode(enum element_type type, uint64_t bits);
uint64_t reference_encode(enum element_type type, double value);
