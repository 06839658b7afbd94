/* The faults of one seed. Each seed has a few kinds only, so that none always hides another. */
#pragma once

#include "base/util.h"

/* After the jobs are drawn. */
void strikes_draw(void);
/* Ends the faults whose time is up, and perhaps starts one. */
void strikes_step(void);
uint64_t strikes_due(void);
/* No more are started. */
void strikes_cease(void);
