/* The cluster key, from its file. The daemon and railctl must come to the same one. */
#pragma once

#include <stdio.h>

#include "base/fault.h"

#define CLUSTER_KEY_BYTES 32

/*
 * The key is a hash of the file. A file that is all ASCII text counts without its byte-order mark
 * and white space, since editors and templates change those. Reads `file`, which is fresh, to its
 * end.
 */
int key_file_read(FILE *file, uint8_t key[CLUSTER_KEY_BYTES], struct fault *fault);
