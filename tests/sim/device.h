/*
 * Simulated GPUs, which do the worst that proxy/device.h allows. Work runs late, step by step, and
 * wakes nobody. The test fails if a GPU touches memory that it was not given, or reads what a NIC
 * wrote before a flush; and a CPU that follows a device address crashes.
 */
#pragma once

#include "base/list.h"
#include "proxy/engine/engine.h"

#define SIM_GPUS 3

struct sim;
struct sim_buffer;

struct sim_queue {
	struct list steps;
	uint64_t due_ns; /* of the first */
	uint32_t reached;
};

/* One node's. The test may set the fields after `queues`. */
struct sim_device {
	struct device device;
	struct sim *sim;
	struct list pinned, unflushed;
	struct sim_queue queues[SIM_GPUS][DEVICE_LANES];

	uint64_t stuck_gpus;
	uint64_t ns_per_kib;	   /* zero: any step takes up to 100 us */
	uint32_t calls_to_refusal; /* counts down; the call that reaches zero fails, and no other */
	bool is_ruined;		   /* until the next upgrade */
	bool has_no_peer_access;
	bool allows_stale_reads; /* of what has not been flushed */
	bool refuses_dmabufs, refuses_scratch;
	uint64_t folds[SIM_GPUS], copies, flushes;
};

/* Also for a new daemon: work that was left ends unrun, and nothing is pinned any more. */
void sim_device_start(struct sim_device *device, struct sim *sim);
void sim_device_stop(struct sim_device *device);
void sim_device_advance(struct sim_device *device);
uint64_t sim_device_deadline(const struct sim_device *device);
void sim_device_pin(struct sim_device *device, const char *base, uint64_t bytes);
/* For memory_net_watch_devices(), with the sim as its context. */
void sim_device_note_landing(void *sim, const char *at, size_t bytes);
/* Fails the test if a NIC's write to the buffer has not been flushed. */
void sim_device_check_flushed(const struct sim_buffer *buffer);
