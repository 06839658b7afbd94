/* Stands between a link and its transport, and sees what reconnecting would hide. */
#pragma once

#include "proxy/transport/transport.h"

struct spy {
	/* These are called in place of the real ones, which each must call in turn. */
	void (*frame)(void *owner, const void *data, size_t bytes);
	void *(*locate)(void *owner, uint32_t tag, size_t bytes);
	void (*landed)(void *owner, uint32_t tag);
	int (*write)(struct transport_conn *conn, const void *source, size_t bytes, void *local,
		     const struct transport_place *place, uint32_t tag);

	const struct transport_ops *real_ops;
	const struct transport_upcalls *real_upcalls;
	struct transport_ops ops;
	struct transport_upcalls upcalls;
};

/* Before the connection is started. All of a spy's connections are of one transport. */
void spy_on(struct spy *spy, struct transport_conn *conn);
