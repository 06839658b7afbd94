/* The compiler's passes, in the order in which they run. */
#pragma once

#include "plan/graph/graph.h"

/* match.c: sets `peers`, the uses' places in it, and each step's partner. */
int graph_match(struct graph_schedule *schedule, struct fault *fault);
/* order.c: sets `order` and `after`. */
int graph_order(struct graph_schedule *schedule, struct fault *fault);

/* Starts a refusal: "graph NAME: ". */
void graph_refuse(const struct graph_schedule *schedule, struct fault *fault, int code);
/* Appends `send "loss" on rank 3`. */
void graph_append_step(const struct graph_schedule *schedule, struct fault *fault, uint32_t node);
int graph_out_of_memory(struct fault *fault);
