#include "tests/rma/support.h"

struct domain domain_open(const struct rank *self, const rail_rma_options *options, size_t bytes)
{
	struct domain domain = { .client = self->client };
	void *memory;

	CHECK_OK(rail_rma_create(self->comm, options, &domain.rma));
	CHECK_OK(rail_mem_alloc(self->client, bytes, RAIL_MEM_HOST, &memory));
	CHECK_OK(rail_window_create(domain.rma, memory, bytes, &domain.window));
	domain.memory = memory;
	return domain;
}

void domain_close(const struct domain *domain)
{
	CHECK_OK(rail_rma_destroy(domain->rma));
	CHECK_OK(rail_mem_free(domain->client, domain->memory));
}

void domain_close_together(const struct rank *self, const struct domain *domain)
{
	rank_sync(self);
	domain_close(domain);
}

rail_dev domain_arm(const struct domain *domain)
{
	rail_dev dev = { .size = sizeof(dev) };

	CHECK_OK(rail_rma_arm(domain->rma, &dev));
	return dev;
}

uint64_t signal_of(const struct domain *domain, uint32_t context, uint32_t signal)
{
	uint64_t value = 0;

	CHECK_OK(rail_signal_read(domain->rma, context, signal, &value));
	return value;
}
