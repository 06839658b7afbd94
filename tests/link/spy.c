#include "tests/link/spy.h"

#include "base/util.h"

static void start(struct transport_conn *conn)
{
	struct spy *spy = CONTAINER_OF(conn->ops, struct spy, ops);

	spy->real_upcalls = conn->upcalls;
	spy->upcalls = *conn->upcalls;
	spy->upcalls.frame = spy->frame;
	spy->upcalls.locate = spy->locate;
	spy->upcalls.landed = spy->landed;
	conn->upcalls = &spy->upcalls;
	spy->real_ops->start(conn);
}

void spy_on(struct spy *spy, struct transport_conn *conn)
{
	spy->real_ops = conn->ops;
	spy->ops = *conn->ops;
	spy->ops.start = start;
	spy->ops.write = spy->write;
	conn->ops = &spy->ops;
}
