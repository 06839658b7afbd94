/* Makes, connects and destroys QPs. Everything here may block, and stays off the proxy thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "proxy/transport/verbs/state.h"

#define INLINE_BYTES 220U /* with its headers, a request of four cache lines */
#define HOP_LIMIT 64

/*
 * Seven tries of 4.096 us << 14 give up on a dead link in 0.47 s. One more retry would mean "for
 * ever" to Soft-RoCE.
 */
#define ACK_TIMEOUT 14
#define RETRIES 6
/* A peer that is short of receive buffers is slow and not dead, so it is asked every 0.16 ms. */
#define RNR_DELAY 8
#define RNR_RETRY_FOR_EVER 7

/*
 * No query tells how much a device can inline, so this asks for less until it agrees. Nor does the
 * refusal tell: Broadcom's sets no errno.
 */
static int make_qp(struct verbs_conn *conn, struct fault *fault)
{
	struct verbs *verbs = conn->verbs;

	for (uint32_t inline_bytes = INLINE_BYTES;; inline_bytes /= 2) {
		struct ibv_qp_init_attr wanted = {
			.qp_type = IBV_QPT_RC,
			.send_cq = verbs->cq,
			.recv_cq = verbs->cq,
			.srq = verbs->srq,
			.cap = { .max_send_wr = VERBS_SEND_DEPTH,
				 .max_send_sge = 1,
				 .max_inline_data = inline_bytes },
		};

		errno = 0;
		conn->qp = ibv.create_qp(verbs->pd, &wanted);
		if (conn->qp) {
			conn->sender.inline_bytes = inline_bytes;
			conn->endpoint.qp_number = conn->qp->qp_num;
			verbs->qp_count++;
			return 0;
		}
		if (!inline_bytes)
			return verbs_refusal(verbs, errno, "make a QP", fault);
	}
}

static int prepare(struct verbs_conn *conn, struct fault *fault)
{
	struct verbs *verbs = conn->verbs;
	struct ibv_qp_attr init = {
		.qp_state = IBV_QPS_INIT,
		.port_num = verbs->port,
		.pkey_index = verbs->lane.pkey_index,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
	};
	uint32_t psn;
	int r = verbs_locate(verbs, &conn->endpoint, &conn->needs_grh, fault);

	if (r == 0)
		r = verbs_buffer_init(verbs, &conn->sender.staging, VERBS_STAGING_BYTES, fault);
	if (r == 0)
		r = make_qp(conn, fault);
	if (r < 0)
		return r;
	/* QP numbers are reused, and packets for an earlier QP must not pass for this one's. */
	if (getrandom(&psn, sizeof(psn), 0) < 0)
		return fault_set(fault, -errno, "cannot get a random number: %s", strerror(errno));
	conn->endpoint.first_psn = psn & VERBS_PSN_MASK;
	r = ibv.modify_qp(conn->qp, &init,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	return r ? verbs_refusal(verbs, r, "initialise a QP", fault) : 0;
}

static void start(struct transport_conn *base)
{
	verbs_make_due(verbs_conn_of(base));
}

static const struct transport_ops conn_ops = {
	.name = "verbs",
	.qp_cost = 1,
	.start = start,
	.send = verbs_send,
	.write = verbs_write,
	.flush = verbs_flush,
	.close = verbs_fence,
};

int verbs_create(struct fabric *fabric, struct fabric_conn **conn, struct fabric_offer *mine,
		 struct fault *fault)
{
	struct verbs *verbs = verbs_of(fabric);
	struct verbs_conn *made;
	int r;

	if (verbs->failed)
		return fault_set(fault, -EIO,
				 "%s has failed; see the kernel's log, and restart raild",
				 fabric->device);
	if (verbs->qp_count >= verbs->most_qps)
		return fault_set(
			fault, FAULT_LIMIT,
			"the completion queue of %s serves %u QPs; set budget.qps to no more",
			fabric->device, verbs->most_qps);
	made = calloc(1, sizeof(*made));
	if (!made)
		return fault_set(fault, -ENOMEM, "out of memory for a QP on %s", fabric->device);
	made->base.conn.ops = &conn_ops;
	made->base.fabric = fabric;
	made->verbs = verbs;
	list_init(&made->receiver.held);
	r = prepare(made, fault);
	if (r < 0) {
		verbs_destroy(&made->base);
		return r;
	}
	verbs_write_offer(&made->endpoint, mine);
	*conn = &made->base;
	return 0;
}

static struct ibv_ah_attr path_to(const struct verbs_conn *conn, const struct verbs_endpoint *peer)
{
	const struct verbs_gid *mine = &conn->endpoint.gid;
	bool same_subnet = !memcmp(&mine->value, &peer->gid.value, sizeof(uint64_t));
	struct ibv_ah_attr path = {
		.port_num = conn->verbs->port,
		.dlid = peer->lid,
		.sl = conn->verbs->lane.service_level,
		.is_global = conn->needs_grh || !same_subnet,
		.grh = { .sgid_index = (uint8_t)mine->index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = conn->verbs->lane.traffic_class },
	};

	memcpy(path.grh.dgid.raw, &peer->gid.value, sizeof(path.grh.dgid.raw));
	return path;
}

static int make_ready(struct verbs_conn *conn, const struct verbs_endpoint *peer)
{
	uint32_t mtu_bytes = MIN(conn->endpoint.mtu_bytes, peer->mtu_bytes);
	struct ibv_qp_attr to_receive = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = path_to(conn, peer),
		.path_mtu = IBV_MTU_256 + __builtin_ctz(mtu_bytes / 256),
		.dest_qp_num = peer->qp_number,
		.rq_psn = peer->first_psn,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = RNR_DELAY,
	};
	struct ibv_qp_attr to_send = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = conn->endpoint.first_psn,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RNR_RETRY_FOR_EVER,
		.max_rd_atomic = 1,
	};
	int error = ibv.modify_qp(conn->qp, &to_receive,
				  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					  IBV_QP_MIN_RNR_TIMER);

	if (error)
		return error;
	return ibv.modify_qp(conn->qp, &to_send,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

int verbs_connect(struct fabric_conn *base, const struct fabric_offer *offer, struct fault *fault)
{
	struct verbs_conn *conn = verbs_conn_of(&base->conn);
	char here[VERBS_GID_TEXT_BYTES], there[VERBS_GID_TEXT_BYTES];
	struct verbs_endpoint peer;
	int r = verbs_read_offer(offer, &conn->endpoint, &peer, fault);

	if (r < 0)
		return r;
	r = make_ready(conn, &peer);
	if (r)
		return fault_set(
			fault, -r,
			"%s cannot connect from %s to %s: %s; check that the peer's port is "
			"up and that there is a route to it",
			base->fabric->device, verbs_format_gid(&conn->endpoint.gid, here),
			verbs_format_gid(&peer.gid, there), strerror(r));
	return 0;
}

void verbs_destroy_qp(struct verbs_conn *conn)
{
	int error;

	if (!conn->qp)
		return;
	/* It fails only once the device is gone, and then nothing more can land. */
	error = ibv.destroy_qp(conn->qp);
	if (error)
		log_warning("%s cannot destroy a QP: %s", conn->base.fabric->device,
			    strerror(error));
	conn->qp = NULL;
	conn->verbs->qp_count--;
}

void verbs_destroy(struct fabric_conn *base)
{
	struct verbs_conn *conn = verbs_conn_of(&base->conn);

	verbs_destroy_qp(conn);
	verbs_buffer_destroy(&conn->sender.staging);
	verbs_drop_held(conn);
	free(conn);
}
