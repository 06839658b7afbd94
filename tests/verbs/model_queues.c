/* The model's queues, and the states of a QP. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/verbs/model.h"

#define LEAST_INLINE 96

struct list model_pairs = { &model_pairs, &model_pairs };
_Atomic unsigned model_lost_receives;

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = model_alloc(1, sizeof(*channel));

	channel->context = context;
	channel->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	context_of(context)->children++;
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	model_require(!channel->refcnt, "a channel is destroyed before its queue");
	context_of(channel->context)->children--;
	close(channel->fd);
	free(channel);
	return 0;
}

/* It names no queue, since the model needs none acknowledged. */
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	eventfd_t one;

	*cq = *context = NULL;
	return eventfd_read(channel->fd, &one);
}

void ibv_ack_cq_events(UNUSED struct ibv_cq *cq, UNUSED unsigned count)
{
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int wanted, UNUSED void *own,
			     struct ibv_comp_channel *channel, UNUSED int vector)
{
	struct queue *queue = model_alloc(1, sizeof(*queue));

	queue->cq.context = context;
	queue->cq.channel = channel;
	while (queue->cq.cqe < wanted)
		queue->cq.cqe = 2 * queue->cq.cqe + 1;
	queue->entries = model_alloc((size_t)queue->cq.cqe, sizeof(*queue->entries));
	channel->refcnt++;
	return &queue->cq;
}

static void require_unused(const void *queue)
{
	pthread_mutex_lock(&model_lock);
	list_for_each(pair, &model_pairs, struct pair, node)
		model_require(pair->qp.send_cq != queue && pair->qp.srq != queue,
			      "a queue is destroyed before its QPs");
	pthread_mutex_unlock(&model_lock);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	require_unused(cq);
	cq->channel->refcnt--;
	free(((struct queue *)cq)->entries);
	free(cq);
	return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct shared_queue *queue = model_alloc(1, sizeof(*queue));

	queue->srq.context = pd->context;
	queue->srq.pd = pd;
	queue->depth = attr->attr.max_wr;
	queue->receives = model_alloc(queue->depth, sizeof(*queue->receives));
	return &queue->srq;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	require_unused(srq);
	free(((struct shared_queue *)srq)->receives);
	free(srq);
	return 0;
}

/* The lowest that is free, so that numbers come back at once. */
static uint32_t free_number(uint32_t from)
{
	for (bool taken = true; taken; from += taken) {
		taken = false;
		list_for_each(pair, &model_pairs, struct pair, node)
			taken |= pair->qp.qp_num == from;
	}
	return from;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct pair *pair;

	if (attr->cap.max_inline_data >
	    (device_of(pd->context)->is_ethernet ? MODEL_MOST_INLINE : LEAST_INLINE))
		return NULL;
	pair = model_alloc(1, sizeof(*pair));
	pair->qp = (struct ibv_qp){ .context = pd->context,
				    .pd = pd,
				    .send_cq = attr->send_cq,
				    .recv_cq = attr->recv_cq,
				    .srq = attr->srq };
	pair->cap = attr->cap;
	pair->requests = model_alloc(attr->cap.max_send_wr, sizeof(*pair->requests));
	pthread_mutex_lock(&model_lock);
	pair->qp.qp_num = free_number(2);
	list_append(&model_pairs, &pair->node);
	pthread_mutex_unlock(&model_lock);
	return &pair->qp;
}

/* Its completions and its events go with it. */
int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct context *context = context_of(qp->context);
	struct queue *queue = (struct queue *)qp->send_cq;
	struct pair *pair = (struct pair *)qp;
	size_t kept;

	pthread_mutex_lock(&model_lock);
	list_remove(&pair->node);
	model_lost_receives += pair->holds_receive;
	kept = queue->read;
	for (size_t at = queue->read; at < queue->written; at++) {
		const struct completion *entry = &queue->entries[at % (size_t)queue->cq.cqe];

		if (entry->wc.qp_num != qp->qp_num)
			queue->entries[kept++ % (size_t)queue->cq.cqe] = *entry;
		else if (!entry->retires)
			model_lost_receives++;
	}
	queue->written = kept;
	for (size_t i = 0; i < MODEL_EVENTS; i++)
		if (context->events[i].element.qp == qp)
			context->events[i] =
				(struct ibv_async_event){ .event_type = IBV_EVENT_SM_CHANGE };
	pthread_mutex_unlock(&model_lock);
	free(pair->requests);
	free(pair);
	return 0;
}

static void check_path(const struct ibv_qp *qp, const struct ibv_qp_attr *attr)
{
	const struct device *device = device_of(qp->context);

	model_require(device->is_ethernet ? attr->ah_attr.is_global : attr->ah_attr.dlid,
		      "RoCE needs a GRH, and InfiniBand a LID");
	model_require(!attr->ah_attr.is_global || attr->ah_attr.grh.hop_limit, "no hops");
	model_require(attr->path_mtu <= (device->lid % 2 ? IBV_MTU_4096 : IBV_MTU_1024),
		      "a path's MTU is above the port's");
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	static const int needed[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
		[IBV_QPS_ERR] = 0,
	};
	struct pair *pair = (struct pair *)qp;

	pthread_mutex_lock(&model_lock);
	model_require(mask == (IBV_QP_STATE | needed[attr->qp_state]) &&
			      (attr->qp_state == IBV_QPS_ERR || attr->qp_state == qp->state + 1),
		      "a QP's change of state is out of turn, or has other attributes");
	qp->state = attr->qp_state;
	if (qp->state == IBV_QPS_INIT) {
		pair->access = attr->qp_access_flags;
		pair->pkey_index = attr->pkey_index;
	}
	if (qp->state == IBV_QPS_RTR) {
		check_path(qp, attr);
		pair->to_receive = *attr;
	}
	if (qp->state == IBV_QPS_RTS)
		pair->first_psn = attr->sq_psn;
	pthread_mutex_unlock(&model_lock);
	return 0;
}
