/* A rank of the job of two that 'railctl run' starts. */
#pragma once

#include <railyard/rail.h>

#include "bundle/measure/rig.h"

extern rail_client *client;
extern rail_comm *comm;
extern int rank;

/* Opens the rig too. */
void job_join(void);
void job_leave(void);
/* The greater of the two ranks' values. It is also a barrier, and leaves the GPU alone. */
double job_max(double value);
