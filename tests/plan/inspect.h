/* What can be checked without running a plan, and so at any size. False leaves a fault. */
#pragma once

#include "tests/plan/scenario.h"

/* Bounds, extents, owners, and who may touch private memory. */
bool inspect_site(struct scenario *s, uint32_t site);
/* Every site, and that sends and receives pair off one to one with equal lengths. */
bool inspect_all(struct scenario *s);
/* The longest chain of messages in a round, each of which waits for the one before. */
uint32_t inspect_hops(const struct scenario *s);
