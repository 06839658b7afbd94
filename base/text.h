/* Keeps users' text as text on its way to terminals, logs and JSON. */
#pragma once

#include <stddef.h>

/* Job, communicator and node names, with the terminator. */
#define NAME_BYTES 64

/* Replaces control characters, and bytes that are not well-formed UTF-8, with '?'. */
void text_make_printable(char *text);
/* Copies at most size - 1 bytes, which need not be terminated, and makes them printable. */
void text_copy(char *to, size_t size, const char *from);
