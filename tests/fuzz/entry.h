/*
 * What libFuzzer calls. FUZZ_TARGET names the target, and FUZZ_SEEDS a folder for its seeds. With
 * neither that nor an argument, the seeds are run as they are made.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t bytes, size_t room, unsigned seed);
/* libFuzzer's own. */
size_t LLVMFuzzerMutate(uint8_t *input, size_t bytes, size_t room) __attribute__((weak));
