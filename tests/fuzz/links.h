/* The daemons' data connections, as they are handed to the transport. */
#pragma once

#include <stddef.h>

#include "proxy/transport/transport.h"

/* Unless NULL, gets each frame that arrives, and passes it on to `deliver`. */
extern void (*links_tap)(void (*deliver)(void *owner, const void *data, size_t bytes), void *owner,
			 const void *data, size_t bytes);

/* Breaks the latest TCP connection. */
void links_cut(void);
