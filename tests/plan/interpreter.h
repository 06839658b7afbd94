/*
 * Runs the plans of all sites on symbolic memory, one step at a time, in a random order that the
 * rules of plan.h allow. It shares no code with the runner or the engine.
 */
#pragma once

#include "tests/plan/scenario.h"

/* One run, in an order drawn from the scenario. False leaves a fault. The plans have passed
 * inspect_site(), and a send that has a receive has one of its own length. */
bool interpret(struct scenario *s, uint64_t *digest);
