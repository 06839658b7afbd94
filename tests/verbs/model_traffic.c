/*
 * The model's wire. A source is read late, a message holds its receive buffer for a while, and a QP
 * that has failed takes its time to say so. A peer that is gone is retried for ever.
 */
#include <string.h>
#include <sys/eventfd.h>

#include "tests/link/random.h"
#include "tests/verbs/model.h"

static uint64_t seed = 1;
static bool is_fuzzed;

/* NULL unless the key allows it. */
static char *resolve(const struct ibv_pd *pd, struct ibv_sge piece, bool is_remote, unsigned access)
{
	list_for_each(region, &model_regions, struct region, node) {
		uint64_t offset = piece.addr - region->iova;

		if (piece.lkey == (is_remote ? region->mr.rkey : region->mr.lkey) &&
		    region->mr.pd == pd && (region->access & access) == access &&
		    offset <= region->mr.length && piece.length <= region->mr.length - offset)
			return (char *)region->mr.addr + offset;
	}
	return NULL;
}

static void complete(struct pair *pair, struct ibv_wc wc, uint64_t retires)
{
	struct queue *queue = (struct queue *)pair->qp.send_cq;
	size_t size = (size_t)queue->cq.cqe;

	model_require(queue->written - queue->read < size, "a completion queue is overrun");
	if (wc.status != IBV_WC_SUCCESS) {
		wc.opcode = retires ? IBV_WC_RECV : IBV_WC_SEND; /* it is undefined */
		wc.byte_len = wc.wc_flags = wc.imm_data = UINT32_MAX;
	}
	wc.qp_num = pair->qp.qp_num;
	queue->entries[queue->written++ % size] = (struct completion){ wc, retires };
	if (queue->armed)
		eventfd_write(queue->cq.channel->fd, 1);
	queue->armed = false;
}

static struct request *oldest(const struct pair *pair)
{
	return &pair->requests[pair->done % pair->cap.max_send_wr];
}

static void finish_oldest(struct pair *pair, enum ibv_wc_status status)
{
	const struct ibv_send_wr *wr = &oldest(pair)->wr;

	pair->done++;
	if (status != IBV_WC_SUCCESS)
		pair->qp.state = IBV_QPS_ERR;
	if (status != IBV_WC_SUCCESS || wr->send_flags & IBV_SEND_SIGNALED)
		complete(pair, (struct ibv_wc){ .wr_id = wr->wr_id, .status = status }, pair->done);
}

static void finish_receive(struct pair *pair, struct ibv_wc wc)
{
	wc.wr_id = pair->receive.wr_id;
	pair->holds_receive = false;
	complete(pair, wc, 0);
}

static bool take_receive(struct pair *pair)
{
	struct shared_queue *queue = (struct shared_queue *)pair->qp.srq;

	if (!pair->holds_receive && queue->taken < queue->posted) {
		pair->receive = queue->receives[queue->taken++ % queue->depth];
		pair->holds_receive = true;
	}
	return pair->holds_receive;
}

static bool leads_to(const struct pair *from, const struct pair *to)
{
	const struct ibv_ah_attr *path = &from->to_receive.ah_attr;
	const struct device *device = device_of(to->qp.context);

	return from->to_receive.dest_qp_num == to->qp.qp_num &&
	       device->lid == (device->is_ethernet ? path->grh.dgid.raw[15] : path->dlid) &&
	       to->to_receive.rq_psn == from->first_psn && !context_of(to->qp.context)->is_gone &&
	       (to->qp.state == IBV_QPS_RTR || to->qp.state == IBV_QPS_RTS);
}

static enum ibv_wc_status deliver(struct pair *from, struct pair *to, const struct request *request)
{
	const struct ibv_send_wr *wr = &request->wr;
	bool is_write = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint32_t bytes = request->piece.length;
	struct ibv_sge place = { wr->wr.rdma.remote_addr, bytes, wr->wr.rdma.rkey };
	const char *source = wr->send_flags & IBV_SEND_INLINE || !bytes
				     ? request->inlined
				     : resolve(from->qp.pd, request->piece, false, 0);
	char *target =
		is_write ? resolve(to->qp.pd, place, true, IBV_ACCESS_REMOTE_WRITE)
			 : resolve(to->qp.pd, to->receive.piece, false, IBV_ACCESS_LOCAL_WRITE);

	if (from->to_receive.path_mtu != to->to_receive.path_mtu) {
		model_require(is_fuzzed, "MTUs differ");
		return IBV_WC_REM_INV_REQ_ERR;
	}
	model_require(source, "a source is not registered");
	model_require(is_write || (target && bytes <= to->receive.piece.length),
		      "a receive is not registered, or is too short");
	if (!target || (is_write && !(to->access & IBV_ACCESS_REMOTE_WRITE))) {
		to->qp.state = IBV_QPS_ERR;
		model_raise(to->qp.context,
			    (struct ibv_async_event){ { .qp = &to->qp }, IBV_EVENT_QP_ACCESS_ERR });
		return IBV_WC_REM_ACCESS_ERR;
	}
	memcpy(target, source, bytes);
	finish_receive(to, (struct ibv_wc){
				   .opcode = is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
				   .byte_len = bytes,
				   .imm_data = wr->imm_data,
				   .wc_flags = wr->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM,
			   });
	return IBV_WC_SUCCESS;
}

static void transmit(struct pair *from)
{
	list_for_each(to, &model_pairs, struct pair, node)
		while (from->done < from->posted && leads_to(from, to) && take_receive(to) &&
		       random_below(&seed, 4))
			finish_oldest(from, deliver(from, to, oldest(from)));
}

/* The send queue is flushed first, so that a marker alone proves nothing about receives. */
static void flush(struct pair *pair)
{
	while (pair->done < pair->posted)
		finish_oldest(pair, IBV_WC_WR_FLUSH_ERR);
	if (pair->told_last_receive || random_below(&seed, 64))
		return;
	if (pair->holds_receive)
		finish_receive(pair, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR });
	pair->told_last_receive = true;
	model_raise(pair->qp.context,
		    (struct ibv_async_event){ { .qp = &pair->qp }, IBV_EVENT_QP_LAST_WQE_REACHED });
}

/* A NIC needs no calls to make progress, so any poll moves every QP. */
static int poll_queue(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	struct queue *queue = (struct queue *)cq;
	int count = 0;

	pthread_mutex_lock(&model_lock);
	list_for_each(pair, &model_pairs, struct pair, node) {
		if (context_of(pair->qp.context)->is_gone)
			continue;
		if (pair->qp.state == IBV_QPS_RTS)
			transmit(pair);
		else if (pair->qp.state == IBV_QPS_ERR)
			flush(pair);
	}
	while (count < most && queue->read < queue->written) {
		const struct completion *entry = &queue->entries[queue->read++ % (size_t)cq->cqe];

		completions[count++] = entry->wc;
		list_for_each(pair, &model_pairs, struct pair, node)
			if (entry->retires && pair->qp.qp_num == entry->wc.qp_num)
				pair->retired = entry->retires;
	}
	pthread_mutex_unlock(&model_lock);
	return count;
}

bool model_is_busy(void)
{
	bool is_busy = false;

	pthread_mutex_lock(&model_lock);
	list_for_each(pair, &model_pairs, struct pair, node)
		is_busy |= pair->done < pair->posted ||
			   (pair->qp.state == IBV_QPS_ERR && !pair->told_last_receive);
	pthread_mutex_unlock(&model_lock);
	return is_busy;
}

void model_begin_fuzzing(void)
{
	seed = 1;
	is_fuzzed = true;
}

static int arm_queue(struct ibv_cq *cq, UNUSED int solicited_only)
{
	pthread_mutex_lock(&model_lock);
	((struct queue *)cq)->armed = true;
	pthread_mutex_unlock(&model_lock);
	return 0;
}

static void admit(struct pair *pair, const struct ibv_send_wr *wr)
{
	struct request *request = &pair->requests[pair->posted++ % pair->cap.max_send_wr];

	model_require(pair->qp.state >= IBV_QPS_RTS, "a send before the QP is ready");
	model_require(pair->posted - pair->retired <= pair->cap.max_send_wr,
		      "a send queue is full");
	model_require(!wr->num_sge || wr->sg_list->length, "a length of zero means 2 GiB");
	request->wr = *wr;
	request->piece = wr->num_sge ? *wr->sg_list : (struct ibv_sge){ 0 };
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return;
	model_require(request->piece.length <= pair->cap.max_inline_data, "too much is inlined");
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the interface has addresses as numbers. */
	memcpy(request->inlined, (void *)request->piece.addr, request->piece.length);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, UNUSED struct ibv_send_wr **refused)
{
	pthread_mutex_lock(&model_lock);
	for (; wr; wr = wr->next)
		admit((struct pair *)qp, wr);
	pthread_mutex_unlock(&model_lock);
	return 0;
}

static int post_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			UNUSED struct ibv_recv_wr **refused)
{
	struct shared_queue *queue = (struct shared_queue *)srq;

	pthread_mutex_lock(&model_lock);
	for (; wr; wr = wr->next) {
		model_require(queue->posted - queue->taken < queue->depth, "an SRQ is full");
		queue->receives[queue->posted++ % queue->depth] =
			(struct receive){ wr->wr_id, *wr->sg_list };
	}
	pthread_mutex_unlock(&model_lock);
	return 0;
}

const struct ibv_context_ops model_ops = {
	.poll_cq = poll_queue,
	.req_notify_cq = arm_queue,
	.post_send = post_send,
	.post_srq_recv = post_receive,
};
