/* How a step speaks to the report: by lines of its output. Any others go only to its log. */
#pragma once

#include <jansson.h>

/* Then a JSON object, as docs/gpu-bundle.md describes a result. */
#define RESULT_PREFIX "result: "
/* Then a JSON object that describes the machine. */
#define MACHINE_PREFIX "machine: "
/* Then why the step failed. */
#define FAILURE_PREFIX "failure: "

#define RESULT_PRECISION JSON_REAL_PRECISION(6)
