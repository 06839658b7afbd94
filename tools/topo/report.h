/* A forecast as text and as JSON. docs/railctl.md describes both. */
#pragma once

#include "tools/topo/forecast.h"

void forecast_print(const struct forecast *forecast);
/* NULL if memory ran out. */
json_t *forecast_json(const struct forecast *forecast);
