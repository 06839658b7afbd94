/*
 * In place of libFuzzer, in an ordinary build: runs the target's seeds, and then each file that is
 * named, by its full path.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/entry.h"
#include "tests/fuzz/target.h"

int main(int argc, char **argv)
{
	LLVMFuzzerInitialize(&(int){ 1 }, &argv);
	for (int i = 1; i < argc; i++) {
		size_t bytes;
		uint8_t *input = file_read(argv[i], &bytes);

		fprintf(stderr, "running %s\n", argv[i]);
		LLVMFuzzerTestOneInput(input, bytes);
		free(input);
	}
	return 0;
}
