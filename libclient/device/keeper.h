/*
 * Frees what streams have finished with, and notices a GPU's fault. The driver may wait for all of
 * a context's work before it frees anything, so that is never done by the tender, nor while a
 * stream may be waiting for it. One thread for the process looks ten times a second.
 */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

struct resource {
	_Atomic uint32_t references;
	void (*dispose)(struct resource *resource);
	bool may_wait; /* disposing of it is known to wait for the GPU, so no caller does */
	bool is_user;  /* it has been counted by keeper_count_user() */
	struct resource *next_unused;
};

static inline struct resource *resource_get(struct resource *resource)
{
	atomic_fetch_add(&resource->references, 1);
	return resource;
}

/* Takes NULL, never blocks, and makes no call to the driver. */
void resource_put(struct resource *resource);

int keeper_start(void);
/* False in a child of fork. */
bool keeper_is_running(void);
/* Counts the batches whose streams depend on the tender. */
void keeper_count_gate(int change);
/* Counts those who want to hear of a fault. With none left a program may call cudaDeviceReset(),
 * which destroys the stream that the thread asks about. */
void keeper_count_user(int change);
/* Disposes of unused resources on this thread, unless a gate is shut. */
void keeper_sweep(void);
/* Even if one is: for a caller that is out of memory. False if there were none. */
bool keeper_sweep_now(void);
