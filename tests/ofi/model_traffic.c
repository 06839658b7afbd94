/*
 * The model's wire. Requests go in any order and read their source late, a write is in its place
 * before it is announced, and what cannot be delivered is retried for ever.
 */
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/transport/ofi/dmabuf.h"
#include "tests/link/random.h"
#include "tests/ofi/model.h"

#define ERROR_BYTES_IN_1_17 80

uint64_t model_seed = 1;
bool model_is_fuzzed;
static struct list spent = { &spent, &spent }; /* requests that are freed after the round */

static bool holds(const struct region *region, uintptr_t address, size_t bytes, uint64_t access)
{
	uintptr_t offset = address - (uintptr_t)region->base;

	return region->access & access && offset <= region->bytes &&
	       bytes <= region->bytes - offset;
}

static char *memory_at(const struct region *region, uintptr_t address)
{
	return (region->mapping ? region->mapping : region->base) +
	       (address - (uintptr_t)region->base);
}

static void admit(struct endpoint *endpoint, struct list *list, const struct request *request,
		  void *descriptor, uint64_t access)
{
	struct request *copy = model_alloc(sizeof(*copy));
	const struct region *region;

	model_require(descriptor && request->context, "a request has no descriptor or no context");
	region = CONTAINER_OF(descriptor, struct region, node);
	model_require(region->domain == endpoint->domain &&
			      holds(region, (uintptr_t)request->data, request->bytes, access),
		      "a buffer is not registered for its use");
	/* This rule is plain efa's. */
	model_require(!region->mapping || endpoint->forgoes_cuda,
		      "VMM memory is sent by an endpoint that may call CUDA");
	list_for_each(other, list, struct request, node)
		model_require(other->context != request->context,
			      "a context is used twice at once");
	memset(request->context, 0xc2, sizeof(struct fi_context2));
	*copy = *request;
	copy->data = memory_at(region, (uintptr_t)request->data);
	list_append(list, &copy->node);
}

static ssize_t launch(struct fid_ep *ep, const struct request *request, void *descriptor)
{
	struct endpoint *endpoint = (struct endpoint *)ep;
	bool full;

	pthread_mutex_lock(&model_lock);
	full = endpoint->flight_count == endpoint->most_flights || !random_below(&model_seed, 16);
	if (!full) {
		admit(endpoint, &endpoint->flights, request, descriptor,
		      request->is_write ? FI_WRITE : FI_SEND);
		endpoint->flight_count++;
	}
	pthread_mutex_unlock(&model_lock);
	return full ? -FI_EAGAIN : 0;
}

static ssize_t post_send(struct fid_ep *ep, const void *data, size_t bytes, void *descriptor,
			 UNUSED fi_addr_t peer, void *context)
{
	struct request request = { .data = (char *)data, .bytes = bytes, .context = context };

	model_require(bytes <= MODEL_MTU, "a send is longer than one datagram");
	return launch(ep, &request, descriptor);
}

static ssize_t post_write(struct fid_ep *ep, const void *data, size_t bytes, void *descriptor,
			  uint64_t tag, UNUSED fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	struct request request = { .data = (char *)data,
				   .bytes = bytes,
				   .context = context,
				   .is_write = true,
				   .address = address,
				   .key = key,
				   .tag = (uint32_t)tag };

	return launch(ep, &request, descriptor);
}

static ssize_t post_receive(struct fid_ep *ep, void *data, size_t bytes, void *descriptor,
			    UNUSED fi_addr_t peer, void *context)
{
	struct request request = { .data = data, .bytes = bytes, .context = context };
	struct endpoint *endpoint = (struct endpoint *)ep;

	pthread_mutex_lock(&model_lock);
	model_require(++endpoint->receive_count <= endpoint->most_receives, "too many receives");
	admit(endpoint, &endpoint->receives, &request, descriptor, FI_RECV);
	pthread_mutex_unlock(&model_lock);
	return 0;
}

static void announce(struct queue *queue, struct fi_cq_data_entry entry)
{
	model_require(queue->count < queue->size, "a completion queue is overrun");
	queue->entries[queue->count++] = entry;
}

static void complete(struct endpoint *endpoint, struct request *request,
		     struct fi_cq_data_entry entry)
{
	entry.op_context = request->context;
	announce(endpoint->queue, entry);
	list_remove(&request->node);
	list_append(&spent, &request->node);
}

static void place(const struct endpoint *target, struct request *write)
{
	list_for_each(region, &model_regions, struct region, node) {
		if (region->domain == target->domain && region->mr.key == write->key &&
		    holds(region, write->address, write->bytes, FI_REMOTE_WRITE)) {
			memcpy(memory_at(region, write->address), write->data, write->bytes);
			write->is_placed = true;
		}
	}
}

static void fly(struct endpoint *from, struct endpoint *target, struct request *flight)
{
	struct fi_cq_data_entry arrival = { .flags = FI_MSG | FI_RECV, .len = flight->bytes };
	struct fi_cq_data_entry departure = { .flags = FI_MSG | FI_SEND };
	bool takes_receive = !flight->is_write || !target->spares_receives;
	struct request *receive;

	if (target->table->peer != from->address) {
		model_require(model_is_fuzzed, "a target does not know its initiator");
		from->queue->has_error = true;
		return;
	}
	if (flight->is_write && !flight->is_placed) {
		place(target, flight);
		from->queue->has_error |= !flight->is_placed;
		return;
	}
	if (takes_receive && !target->receive_count)
		return;
	receive = CONTAINER_OF(target->receives.next, struct request, node);
	if (flight->is_write) {
		arrival.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
		arrival.data = flight->tag;
		departure.flags = FI_RMA | FI_WRITE;
	} else {
		model_require(flight->bytes <= receive->bytes, "a receive is too short");
		memcpy(receive->data, flight->data, flight->bytes);
	}
	if (takes_receive)
		complete(target, receive, arrival);
	else
		announce(target->queue, arrival);
	target->receive_count -= takes_receive;
	complete(from, flight, departure);
	from->flight_count--;
}

static void advance(struct endpoint *from)
{
	list_for_each(target, &model_endpoints, struct endpoint, node) {
		if (target->address != from->table->peer)
			continue;
		list_for_each_safe(flight, &from->flights, struct request, node)
			if (!random_below(&model_seed, 3))
				fly(from, target, flight);
	}
}

/* The device needs no calls to make progress, so any read moves every endpoint. */
static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t most)
{
	struct queue *queue = (struct queue *)cq;
	size_t count;
	int otherwise;

	pthread_mutex_lock(&model_lock);
	list_for_each(endpoint, &model_endpoints, struct endpoint, node)
		advance(endpoint);
	list_for_each_safe(request, &spent, struct request, node)
		free(request);
	list_init(&spent);
	count = MIN(most, queue->count);
	queue->count -= count;
	memcpy(entries, queue->entries, count * sizeof(*queue->entries));
	memmove(queue->entries, queue->entries + count, queue->count * sizeof(*queue->entries));
	otherwise = queue->has_error ? -FI_EAVAIL : -FI_EAGAIN;
	pthread_mutex_unlock(&model_lock);
	return count ? (ssize_t)count : otherwise;
}

/* The entry's length goes by the version that was asked for, and not by the caller's headers. */
static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, UNUSED uint64_t flags)
{
	bool has_source = ((struct queue *)cq)->api_version >= OFI_DMABUF_VERSION;
	static const char zeros[sizeof(fi_addr_t)];
	char *source = (char *)entry + ERROR_BYTES_IN_1_17;

	if (has_source) {
		model_require(!memcmp(source, zeros, sizeof(zeros)),
			      "an error's entry has no room for src_addr");
		memset(source, 0xff, sizeof(zeros));
	}
	entry->err = FI_EINVAL;
	entry->prov_errno = MODEL_BAD_ADDRESS;
	return 1;
}

struct fi_ops_msg model_message_ops = { .recv = post_receive, .send = post_send };
struct fi_ops_rma model_rma_ops = { .writedata = post_write };
struct fi_ops_cq model_queue_ops = { .read = read_queue, .readerr = read_error };
