/* The little that the timing loop needs of a library. A call that fails ends the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void library_start(int *rank, int *ranks);
void library_stop(void);
/* The kind of memory that the library moves fastest. It lasts until library_stop(). */
float *library_allocate(size_t bytes);

void library_sum(const float *input, float *output, size_t count);
void library_send(const float *data, size_t count, int peer);
void library_receive(float *data, size_t count, int peer);
/* The largest of all ranks' values; also a barrier. */
double library_max(double value);
