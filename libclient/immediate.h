/*
 * Blocking calls on small buffers that end within the call. They need no request, which would cost
 * them more than their work does. They get every check, and are counted and timed like the others.
 */
#pragma once

#include "libclient/request.h"

enum immediacy {
	IMMEDIATE_DONE,
	IMMEDIATE_NOT_BEGUN,
	IMMEDIATE_SHOWN, /* a collective is in the ring, and a spare request can adopt it */
};

/* With the lock, which it keeps while it polls briefly. */
enum immediacy immediate_try(struct rail_comm *comm, const struct call *call, struct sample sample);
