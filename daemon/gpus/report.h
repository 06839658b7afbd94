/* The `gpu` object of status. */
#pragma once

#include <jansson.h>

struct gpus;

json_t *gpus_describe(struct gpus *gpus);
