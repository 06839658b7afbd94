/* The control thread's side of a proxy thread: starting it, stopping it, and calls to it. */
#include "proxy/proxy.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "proxy/thread.h"

struct doorbell {
	struct poller_watch watch;
	struct list node;
	struct engine *engine;
	uint64_t client;
	int fd;
};

static void on_wake(UNUSED struct poller_watch *watch, UNUSED uint32_t events)
{
}

static void on_doorbell(struct poller_watch *watch, UNUSED uint32_t events)
{
	struct doorbell *doorbell = CONTAINER_OF(watch, struct doorbell, watch);

	engine_doorbell(doorbell->engine, doorbell->client);
}

static void on_nudge(struct poller_watch *watch, UNUSED uint32_t events)
{
	engine_nudge(CONTAINER_OF(watch, struct proxy, nudged)->engine);
}

static void nudge(void *context)
{
	eventfd_write(((const struct proxy *)context)->nudge_fd, 1);
}

static void emit(void *context, const struct engine_event *event)
{
	event_queue_push(context, event);
}

static void proxy_free(struct proxy *proxy)
{
	thread_stop_fabrics(proxy);
	tcp_free(proxy->tcp);
	if (proxy->engine)
		engine_free(proxy->engine);
	poller_free(proxy->poller);
	list_for_each_safe(doorbell, &proxy->doorbells, struct doorbell, node)
		free(doorbell);
	if (proxy->wake_fd >= 0)
		close(proxy->wake_fd);
	event_queue_destroy(&proxy->events);
	sem_destroy(&proxy->answered);
	free(proxy);
}

static int make_parts(struct proxy *proxy, const struct proxy_config *config)
{
	struct engine_config engine_config = {
		.link_bits_per_s = config->link_bits_per_s,
		.emit = emit,
		.context = &proxy->events,
		.device = config->device,
		.thread = config->index,
		.nudge = config->nudge_fd ? nudge : NULL,
		.nudge_context = proxy,
	};
	int r = event_queue_init(&proxy->events);

	if (r < 0)
		return r;
	proxy->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (proxy->wake_fd < 0)
		return -errno;
	r = poller_new(&proxy->poller);
	if (r < 0)
		return r;
	r = poller_watch(proxy->poller, proxy->wake_fd, &proxy->wake);
	if (r >= 0 && config->nudge_fd) {
		proxy->nudge_fd = *config->nudge_fd;
		proxy->nudged.ready = on_nudge;
		r = poller_watch(proxy->poller, proxy->nudge_fd, &proxy->nudged);
	}
	if (r < 0)
		return r;
	r = tcp_new(proxy->poller, &proxy->tcp);
	if (r < 0)
		return r;
	return engine_new(&engine_config, &proxy->engine);
}

static int choose_io(struct proxy *proxy, const struct proxy_config *config, struct fault *fault)
{
	int r = config->uring == URING_OFF ? 0 : poller_use_uring(proxy->poller);

	if (r < 0 && config->uring == URING_REQUIRED)
		return fault_set(fault, r,
				 "io_uring is required but cannot be used here (%s); allow it, or "
				 "stop requiring it and epoll will serve",
				 strerror(-r));
	if (r < 0 && config->index == 0)
		log_info("io_uring cannot be used here (%s); using epoll", strerror(-r));
	return 0;
}

static int start_fabric(struct proxy *proxy, struct fabric *fabric)
{
	int r = 0;

	if (!proxy->worker && (r = worker_new("rail-fence", &proxy->worker)) >= 0)
		r = poller_watch(proxy->poller, worker_fd(proxy->worker), &proxy->wake);
	fabric->owner = proxy;
	if (r >= 0)
		r = fabric->ops->start(fabric, proxy->poller, proxy->worker);
	if (r >= 0)
		proxy->fabrics[proxy->fabric_count++] = fabric;
	return r;
}

static int start_thread(struct proxy *proxy, const struct proxy_config *config)
{
	pthread_attr_t attributes;
	sigset_t every_signal;
	char name[16];
	int r = 0;

	sigfillset(&every_signal);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &every_signal);
	if (config->cpus)
		r = -pthread_attr_setaffinity_np(&attributes, sizeof(*config->cpus), config->cpus);
	if (r == 0)
		r = -pthread_create(&proxy->thread, &attributes, thread_main, proxy);
	pthread_attr_destroy(&attributes);
	if (r < 0)
		return r;
	snprintf(name, sizeof(name), "rail-proxy%u", config->index % 100000);
	pthread_setname_np(proxy->thread, name);
	return 0;
}

static int run_raise(struct proxy *proxy, const struct call *call)
{
	return priority_start(&proxy->priority, call->crowd, clock_now_ns());
}

static void raise_thread(struct proxy *proxy, const struct proxy_config *config)
{
	int r = thread_call(proxy,
			    &(struct call){ .run = run_raise, .crowd = config->realtime_crowd });

	if (r < 0 && config->index == 0)
		log_warning("engine.realtime is refused (%s), so the proxy threads run at ordinary "
			    "priority; start raild with ulimit -r 1 (LimitRTPRIO=1 and "
			    "RestrictRealtime=no under systemd), in a cgroup that allows real-time "
			    "tasks",
			    strerror(-r));
}

static int cannot_start(struct fault *fault, int code)
{
	return fault_set(fault, code, "cannot start a proxy thread: %s", strerror(-code));
}

static int bring_up(struct proxy *proxy, const struct proxy_config *config, struct fault *fault)
{
	int r = make_parts(proxy, config);

	if (r < 0)
		return cannot_start(fault, r);
	r = choose_io(proxy, config, fault);
	if (r < 0)
		return r;
	for (uint32_t rail = 0; rail < MAX_RAILS && r >= 0; rail++)
		r = config->fabrics[rail] ? start_fabric(proxy, config->fabrics[rail]) : 0;
	if (r >= 0)
		r = start_thread(proxy, config);
	if (r >= 0 && config->realtime_crowd)
		raise_thread(proxy, config);
	return r < 0 ? cannot_start(fault, r) : 0;
}

int proxy_start(const struct proxy_config *config, struct proxy **proxy, struct fault *fault)
{
	struct proxy *made = calloc(1, sizeof(*made));
	int r;

	if (!made)
		return cannot_start(fault, -ENOMEM);
	list_init(&made->doorbells);
	sem_init(&made->answered, 0, 0);
	made->wake_fd = -1;
	made->is_parked = config->starts_parked;
	made->wake.ready = on_wake;
	r = bring_up(made, config, fault);
	if (r < 0) {
		proxy_free(made);
		return r;
	}
	*proxy = made;
	return 0;
}

static int run_stop(struct proxy *proxy, UNUSED const struct call *call)
{
	proxy->stopping = true;
	return 0;
}

void proxy_stop(struct proxy *proxy)
{
	if (!proxy)
		return;
	thread_call(proxy, &(struct call){ .run = run_stop });
	pthread_join(proxy->thread, NULL);
	proxy_free(proxy);
}

const char *proxy_io_name(const struct proxy *proxy)
{
	return poller_name(proxy->poller);
}

static int run_command(struct proxy *proxy, const struct call *call)
{
	return engine_apply(proxy->engine, &call->command, clock_now_ns());
}

int proxy_command(struct proxy *proxy, const struct engine_command *command)
{
	return thread_call(proxy, &(struct call){ .run = run_command, .command = *command });
}

static int run_nothing(UNUSED struct proxy *proxy, UNUSED const struct call *call)
{
	return 0;
}

void proxy_ping(struct proxy *proxy)
{
	thread_call(proxy, &(struct call){ .run = run_nothing });
}

int proxy_park(struct proxy *proxy)
{
	return thread_call(proxy, &(struct call){ .run = thread_park });
}

static int run_unpark(struct proxy *proxy, UNUSED const struct call *call)
{
	proxy->is_parked = false;
	return 0;
}

void proxy_unpark(struct proxy *proxy)
{
	thread_call(proxy, &(struct call){ .run = run_unpark });
}

static int run_attach(struct proxy *proxy, const struct call *call)
{
	struct engine_command command = call->command;
	int r = tcp_adopt(proxy->tcp, call->fd, call->write_fd, &command.conn);

	return r < 0 ? r : engine_apply(proxy->engine, &command, clock_now_ns());
}

int proxy_attach_stream(struct proxy *proxy, const struct engine_command *command, int read_fd,
			int write_fd)
{
	struct call call = {
		.run = run_attach, .command = *command, .fd = read_fd, .write_fd = write_fd
	};

	return thread_call(proxy, &call);
}

static void on_released(struct fabric_conn *conn)
{
	struct proxy *proxy = conn->fabric->owner;

	event_queue_push(&proxy->events, &(struct engine_event){ .kind = ENGINE_EVENT_CONN_RELEASED,
								 .token = conn->token });
}

static int run_adopt(UNUSED struct proxy *proxy, const struct call *call)
{
	call->conn->released = on_released;
	call->conn->fabric->ops->adopt(call->conn);
	return 0;
}

void proxy_adopt(struct proxy *proxy, struct fabric_conn *conn)
{
	thread_call(proxy, &(struct call){ .run = run_adopt, .conn = conn });
}

static int run_interrupt(UNUSED struct proxy *proxy, const struct call *call)
{
	call->conn->fabric->ops->interrupt(call->conn);
	return 0;
}

void proxy_interrupt(struct proxy *proxy, struct fabric_conn *conn)
{
	thread_call(proxy, &(struct call){ .run = run_interrupt, .conn = conn });
}

static int run_watch(struct proxy *proxy, const struct call *call)
{
	struct doorbell *doorbell = malloc(sizeof(*doorbell));
	int r;

	if (!doorbell)
		return -ENOMEM;
	*doorbell = (struct doorbell){
		.watch.ready = on_doorbell,
		.engine = proxy->engine,
		.client = call->client,
		.fd = call->fd,
	};
	r = poller_watch(proxy->poller, call->fd, &doorbell->watch);
	if (r < 0) {
		free(doorbell);
		return r;
	}
	list_append(&proxy->doorbells, &doorbell->node);
	return 0;
}

int proxy_watch_doorbell(struct proxy *proxy, uint64_t client, int eventfd)
{
	struct call call = { .run = run_watch, .client = client, .fd = eventfd };

	return thread_call(proxy, &call);
}

static int run_unwatch(struct proxy *proxy, const struct call *call)
{
	list_for_each(doorbell, &proxy->doorbells, struct doorbell, node) {
		if (doorbell->fd != call->fd)
			continue;
		poller_unwatch(proxy->poller, doorbell->fd);
		list_remove(&doorbell->node);
		free(doorbell);
		break;
	}
	return 0;
}

void proxy_unwatch_doorbell(struct proxy *proxy, int eventfd)
{
	thread_call(proxy, &(struct call){ .run = run_unwatch, .fd = eventfd });
}

int proxy_event_fd(const struct proxy *proxy)
{
	return proxy->events.fd;
}

bool proxy_next_event(struct proxy *proxy, struct engine_event *event)
{
	return event_queue_pop(&proxy->events, event);
}
