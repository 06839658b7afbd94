/*
 * Runs all ranks' programs together, with no data and no time. That finds what would not match or
 * would hang, and otherwise yields one order of all operations in which each can end before the
 * next starts.
 */
#pragma once

#include "tools/replay/traces.h"

/* Sets each transfer's turn, successor and flags. `orders` are from dependencies_link(). */
int rehearse(struct traces *traces, uint32_t *const *orders, struct fault *fault);
