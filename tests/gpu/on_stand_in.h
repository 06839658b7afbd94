/* Scenarios that need the stand-in driver's controls, and are skipped on a real one. */
#pragma once

#include "tests/cuda/support.h"
#include "tests/system/harness/job.h"

#define ON_STAND_IN(function, where, ...) \
	SCENARIO(function, where, .drive = start_on_stand_in, __VA_ARGS__)

static inline void start_on_stand_in(const struct scenario *scenario)
{
	if (!stand_in_is_present())
		scenario_skip("this needs the stand-in driver's controls");
	job_start(scenario);
}
