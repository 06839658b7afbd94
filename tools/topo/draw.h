/* Drawings in Graphviz's language, on standard output. */
#pragma once

#include "tools/topo/forecast.h"

void draw_topology(const struct source *source);
/* The links, and beside them each tree if the plan has any. */
void draw_forecast(const struct forecast *forecast);
