#include "tests/sim/domains.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/ranks.h"

static int command(const struct sim_domain *domain, enum engine_command_kind kind,
		   const struct sim_buffer *buffer)
{
	const struct sim_rank *rank = domain->rank;
	struct engine_command made = {
		.kind = kind,
		.site = rank->comm->id | rank->member.site.index,
		.local = rank->member.site.self,
		.handle = buffer ? buffer->handle : 0,
		.bytes = buffer ? buffer->bytes : 0,
		.domain = { .generation = domain->generation,
			    .shape = domain->dev.shape,
			    .window = SIM_WINDOW },
	};

	if (rank->comm->is_joined)
		return rank->comm->sim->control->command_domain(rank, &made);
	return sim_apply(rank->comm->sim, rank->node, &made);
}

static struct sim_buffer *window_new(struct sim_rank *rank, uint64_t bytes)
{
	struct sim_buffer *window;

	if (!rank->on_device)
		return sim_allocation_new(rank, bytes);
	window = sim_buffer_new(rank, div_round_up(bytes, sizeof(uint32_t)), 0);
	memset(window->words, 0, window->bytes);
	return window;
}

void sim_domain_open(struct sim_domain *domain, struct sim_rank *rank, uint32_t generation,
		     rail_shape shape, uint64_t window_bytes)
{
	const struct topology *topology = rank->member.site.topology;
	struct sim_buffer *area = sim_allocation_new(rank, domain_area_bytes(&shape, topology));
	struct sim_buffer *window = window_new(rank, window_bytes);

	*domain = (struct sim_domain){
		.rank = rank,
		.dev = domain_view(&shape, topology, rank->member.rank, area->words),
		.generation = generation,
		.memory = (unsigned char *)window->words,
	};
	domain->dev.owner = domain;
	domain_format(&domain->dev, topology);
	assert_int_equal(command(domain, ENGINE_OPEN_DOMAIN, area), 0);
	assert_int_equal(command(domain, ENGINE_OPEN_WINDOW, window), 0);
}

int sim_domain_close(const struct sim_domain *domain)
{
	return command(domain, ENGINE_CLOSE_DOMAIN, NULL);
}

void sim_domain_ring(struct sim_domain *domain)
{
	if (!rail_head_of(&domain->dev)->armed)
		site_ring_daemon(&domain->rank->member.site);
}

void sim_domain_arm(struct sim_domain *domain)
{
	rail_head_of(&domain->dev)->armed = 1;
	site_ring_daemon(&domain->rank->member.site);
}

bool sim_domain_has_room(const struct sim_domain *domain, uint32_t context)
{
	const rail_dev *dev = &domain->dev;

	return rail_cursor_of(dev, context)->reserved - rail_progress_of(dev, context)->taken <
	       dev->shape.ring_entries;
}

uint64_t sim_signal(const struct sim_domain *domain, uint32_t context, uint32_t signal)
{
	uint64_t value = 0;

	assert_int_equal(rail_dev_signal_read(&domain->dev, context, signal, &value), 0);
	return value;
}

uint64_t sim_counter(const struct sim_domain *domain, uint32_t context, uint32_t counter)
{
	uint64_t value = 0;

	assert_int_equal(rail_dev_counter_read(&domain->dev, context, counter, &value), 0);
	return value;
}

bool sim_is_over(const struct sim_domain *domain, int result)
{
	const struct member *member = &domain->rank->member;
	struct fault fault;

	if (result < 0 && result != -EAGAIN) {
		site_failure(&member->site, &fault);
		sim_check(domain->rank->comm->sim, false, "rank %u: %s", member->rank, fault.text);
	}
	return result >= 0;
}
