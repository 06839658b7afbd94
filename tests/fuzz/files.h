/* The two halves of the target "files". */
#pragma once

#include "tests/fuzz/target.h"

void config_sow(void);
void config_run(const uint8_t *input, size_t bytes);
void topology_sow(void);
void topology_run(const uint8_t *input, size_t bytes);
