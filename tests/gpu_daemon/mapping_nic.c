/*
 * Linked into a raild for tests, so that real daemons take the GPUDirect path. Their rails use
 * libfabric's tcp provider, and this gives it the stand-in driver's dma-bufs by mapping them.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/config.h"
#include "proxy/transport/ofi/state.h"

struct window {
	struct list node;
	void *local;
	char *name, *mapping;
	size_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list windows = { &windows, &windows };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names. */
extern const struct fabric_ops __real_ofi_fabric;
struct fabric_ops __wrap_ofi_fabric;
__typeof__(config_load) __real_config_load, __wrap_config_load;
__typeof__(ofi_write) __real_ofi_write, __wrap_ofi_write;

static int open_fabric(const struct fabric_spec *spec, struct fabric **fabric, struct fault *fault)
{
	int r = __real_ofi_fabric.open(spec, fabric, fault);

	if (r == 0)
		(*fabric)->ops = &__wrap_ofi_fabric;
	return r;
}

static int pin_device(struct fabric *fabric, const struct device_span *span,
		      struct transport_pin *pin, struct fault *fault)
{
	char *mapping =
		mmap(NULL, span->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, span->dmabuf, 0);
	struct window *window = malloc(sizeof(*window));

	if (mapping == MAP_FAILED || !window ||
	    __real_ofi_fabric.pin(fabric, mapping, span->bytes, pin, fault) < 0)
		abort();
	*window = (struct window){ { 0 }, pin->local, span->base, mapping, span->bytes };
	pthread_mutex_lock(&lock);
	list_append(&windows, &window->node);
	pthread_mutex_unlock(&lock);
	return 0;
}

/* With the lock. */
static struct window *window_of(const void *local)
{
	list_for_each(window, &windows, struct window, node)
		if (window->local == local)
			return window;
	return NULL;
}

static void unpin(struct fabric *fabric, struct transport_pin *pin)
{
	struct window *window;

	pthread_mutex_lock(&lock);
	window = window_of(pin->local);
	if (window)
		list_remove(&window->node);
	pthread_mutex_unlock(&lock);
	__real_ofi_fabric.unpin(fabric, pin);
	if (window)
		munmap(window->mapping, window->bytes);
	free(window);
}

int __wrap_ofi_write(struct ofi_conn *conn, const void *source, size_t bytes, void *local,
		     const struct transport_place *place, uint32_t tag)
{
	const struct window *window;

	pthread_mutex_lock(&lock);
	window = window_of(local);
	if (window)
		source = window->mapping + ((const char *)source - window->name);
	pthread_mutex_unlock(&lock);
	return __real_ofi_write(conn, source, bytes, local, place, tag);
}

int __wrap_config_load(struct config *config, int argc, char **argv, struct fault *fault)
{
	int r = __real_config_load(config, argc, argv, fault);

	text_copy(config->transport, sizeof(config->transport), "ofi");
	text_copy(config->provider, sizeof(config->provider), "tcp");
	__wrap_ofi_fabric = __real_ofi_fabric;
	__wrap_ofi_fabric.open = open_fabric;
	__wrap_ofi_fabric.pin_device = pin_device;
	__wrap_ofi_fabric.unpin = unpin;
	return r;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */
