/*
 * What a link needs from the network. Owning proxy thread only; no operation blocks or calls back.
 * Upcalls come from the transport's own poll, and may use any operation on any connection.
 *
 * Nothing is ordered: frames and writes overtake each other, and a write may be in its place,
 * whole or in part, long before `landed` says so. Nothing is lost unless the connection breaks.
 */
#pragma once

#include "base/util.h"

#define MAX_RAILS 8
#define TRANSPORT_HEAD_BYTES 32		  /* the longest head of a frame */
#define TRANSPORT_FRAME_BYTES (33 * KIB)  /* the longest head and body together */
#define TRANSPORT_CHUNK_BYTES (512 * KIB) /* the longest write */

struct transport_conn;

/* Where a write goes, in one rail's terms. It stays good on that rail's later connections. */
struct transport_place {
	uint64_t address, key;
};

/* Memory as one rail's NIC knows it. Zeroed for a rail that registers nothing. */
struct transport_pin {
	struct transport_place place; /* of the first byte */
	void *local;		      /* the transport's own, for writes from this memory */
};

struct transport_memory {
	char *base;
	uint64_t bytes;
	struct transport_pin rails[MAX_RAILS];
	uint32_t near_rails; /* writes from it keep to these while one is usable; zero for any */
};

struct transport_ops {
	const char *name;
	uint32_t qp_cost; /* of one connection, at each end */

	/* Upcalls may follow. Until then, what the peer sends waits. */
	void (*start)(struct transport_conn *conn);
	/*
	 * Both return zero, or -EAGAIN, which accepts nothing and promises a `writable`. `head` is
	 * copied. `body` and `source` may be read until the peer has them or `closed` is called.
	 */
	int (*send)(struct transport_conn *conn, const void *head, size_t head_bytes,
		    const void *body, size_t body_bytes);
	int (*write)(struct transport_conn *conn, const void *source, size_t bytes, void *local,
		     const struct transport_place *place, uint32_t tag);
	/* What was accepted may be held back until this. */
	void (*flush)(struct transport_conn *conn);
	/* Begins the fence, which needs nothing of the peer. The only upcall left is `closed`. */
	void (*close)(struct transport_conn *conn);
};

struct transport_upcalls {
	/* Head and body as one, 8-byte aligned and valid during the call. */
	void (*frame)(void *owner, const void *data, size_t bytes);
	/* For transports that place bytes themselves. NULL refuses, and breaks the connection. */
	void *(*locate)(void *owner, uint32_t tag, size_t bytes);
	void (*landed)(void *owner, uint32_t tag);
	void (*writable)(void *owner);
	/* The owner answers with close(). Writes may still land. */
	void (*broken)(void *owner);
	/* The fence is complete: nothing lands, nothing is read, and the connection is freed. */
	void (*closed)(void *owner);
};

struct transport_conn {
	const struct transport_ops *ops;
	const struct transport_upcalls *upcalls; /* NULL until started */
	void *owner;
	bool expects_writes; /* the owner's hint that places are granted */
};

static inline void transport_start(struct transport_conn *conn,
				   const struct transport_upcalls *upcalls, void *owner)
{
	conn->upcalls = upcalls;
	conn->owner = owner;
	conn->ops->start(conn);
}

/* Closes a connection that was never started. Its transport frees it. */
static inline void transport_discard(struct transport_conn *conn)
{
	conn->ops->close(conn);
}
