/* Reads a rank's place in its job from the environment that its launcher set. */
#pragma once

#include "ipc/control.h"

/* Fills in `rank`, `size`, `place` and `launch` of a zeroed join. May look up a host name. */
int launcher_describe(struct control_join *join, struct fault *fault);
