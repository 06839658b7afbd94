#pragma once

#include <stdint.h>

/* Runs the cluster that the seed describes, and checks it. Returns a digest of what happened. */
uint64_t seed_run(uint64_t seed);
