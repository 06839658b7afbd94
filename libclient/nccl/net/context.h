/*
 * What the plugin holds for one NCCL communicator: listeners, connects under way, and connections.
 * NCCL calls in from its caller's thread and its proxy service thread, so a lock covers it.
 */
#pragma once

#include "libclient/nccl/net/connection.h"

struct listener;

ncclResult_t context_new(uint64_t comm_id, struct net_context **context);
/* Closes all that is still open, as NCCL leaves it after an abort. */
void context_free(struct net_context *context);

/* `handle` has NET_HANDLE_BYTES bytes. */
ncclResult_t context_listen(struct net_context *context, void *handle, struct listener **listener);
/* These two never wait for the peer: they leave `connection` NULL and are called again. */
ncclResult_t context_connect(struct net_context *context, const void *handle,
			     struct connection **connection);
ncclResult_t context_accept(struct listener *listener, struct connection **connection);

ncclResult_t context_register(struct connection *connection, void *data, size_t bytes, bool on_gpu,
			      struct region **region);
/* Cuts the connection if the region has buffers in flight. */
void context_deregister(struct connection *connection, struct region *region);

void context_close_listener(struct listener *listener);
void context_close_connection(struct connection *connection);
