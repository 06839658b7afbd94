/*
 * libibverbs, loaded on demand. Posting and polling are not here: the header's inline functions
 * reach those through the device's own table.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/fault.h"

/* Each with its symbol version, since the library also exports an older ABI under these names. */
#define VERBS_FUNCTIONS(X)                                  \
	X(ack_async_event, ibv_ack_async_event, "1.1")      \
	X(ack_cq_events, ibv_ack_cq_events, "1.1")          \
	X(alloc_pd, ibv_alloc_pd, "1.1")                    \
	X(close_device, ibv_close_device, "1.1")            \
	X(create_channel, ibv_create_comp_channel, "1.0")   \
	X(create_cq, ibv_create_cq, "1.1")                  \
	X(create_qp, ibv_create_qp, "1.1")                  \
	X(create_srq, ibv_create_srq, "1.1")                \
	X(dealloc_pd, ibv_dealloc_pd, "1.1")                \
	X(dereg_mr, ibv_dereg_mr, "1.1")                    \
	X(destroy_channel, ibv_destroy_comp_channel, "1.0") \
	X(destroy_cq, ibv_destroy_cq, "1.1")                \
	X(destroy_qp, ibv_destroy_qp, "1.1")                \
	X(destroy_srq, ibv_destroy_srq, "1.1")              \
	X(event_type_str, ibv_event_type_str, "1.1")        \
	X(free_device_list, ibv_free_device_list, "1.1")    \
	X(get_async_event, ibv_get_async_event, "1.1")      \
	X(get_cq_event, ibv_get_cq_event, "1.1")            \
	X(get_device_list, ibv_get_device_list, "1.1")      \
	X(modify_qp, ibv_modify_qp, "1.1")                  \
	X(open_device, ibv_open_device, "1.1")              \
	X(port_state_str, ibv_port_state_str, "1.1")        \
	X(query_device, ibv_query_device, "1.1")            \
	X(query_gid, _ibv_query_gid_ex, "1.11")             \
	X(query_gid_table, _ibv_query_gid_table, "1.11")    \
	X(query_port, ibv_query_port, "1.1")                \
	X(reg_mr, ibv_reg_mr_iova2, "1.8")                  \
	X(wc_status_str, ibv_wc_status_str, "1.1")

struct verbs_library {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `field` is declared here. */
#define DECLARE(field, symbol, version) __typeof__(symbol) *field;
	VERBS_FUNCTIONS(DECLARE)
#undef DECLARE
	/* NULL in a library that is too old for it. */
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access);
};

/* Filled once verbs_load() has succeeded. */
extern struct verbs_library ibv;

/* Any thread. The library is never unloaded. */
int verbs_load(struct fault *fault);
