/* The report as text. */
#pragma once

#include <jansson.h>

void table_print(FILE *out, const json_t *report);
