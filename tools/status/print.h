/* Lays a daemon's status out for a person, in 80 columns. */
#pragma once

#include <jansson.h>

void status_print(json_t *status);
