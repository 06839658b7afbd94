/* What the daemon accepts as device memory, what it charges for it, and what status shows. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/control.h"
#include "ipc/segment_format.h"
#include "tests/gpu/support.h"
#include "tests/handover/support.h"

#define GRANULE (2 * MIB)

static void status_and_metrics_show_the_work(struct rank *self)
{
	struct rig rig = rig_open_on(self, self->rank);
	uint32_t *words = rig_take(&rig, ZERO_COPY, MIB);
	char *metrics = NULL;
	size_t bytes = 0;
	FILE *answer;

	CHECK_OK(queue_sum(self->comm, rig.stream, words, MIB / sizeof(*words), 0, NULL));
	CHECK_OK(rail_broadcast(self->comm, words, words, MIB, RAIL_U8, 0, &rig.options, NULL));
	app_stream_finish(rig.stream);
	CHECK_WORDS(status_text(0, "gpu.state"), "ready");
	CHECK_EQUAL(status_number(0, text_of("gpu.devices.%d.reduced_bytes", self->rank)), MIB);
	CHECK_EQUAL(status_number(0, "gpu.devices.1.copied_bytes"), MIB);
	CHECK_EQUAL(status_number(0, "gpu.devices.0.peers.0"), 1);
	CHECK_EQUAL(status_number(0, "gpu.devices.0.mapped_bytes"),
		    status_number(0, "clients.0.gpu_memory_bytes"));
	answer = fdopen(request_send(0, "metrics"), "r");
	CHECK(answer && getdelim(&metrics, &bytes, '\0', answer) > 0);
	CHECK(strstr(metrics, "railyard_gpu_kernels_total{gpu=\"1\",uuid=\"GPU-"));
	free(metrics);
	fclose(answer);
	rank_sync(self);
	rig_close(&rig);
}

static void only_the_chosen_gpus_are_used(struct rank *self)
{
	void *memory;

	CHECK_ERROR(rail_mem_alloc_on_device(self->client, MIB, 0, &memory), -ENODEV, "node.gpus");
	CHECK_OK(rail_mem_alloc_on_device(self->client, MIB, 1, &memory));
	CHECK_OK(rail_mem_free(self->client, memory));
	CHECK_WORDS(status_text(0, "gpu.devices.0.state"), "off");
	CHECK_EQUAL(stand_in_control(node_process(0)->pid)->contexts, 1);
}

static void gpus_can_be_turned_off(struct rank *self)
{
	void *memory;

	CHECK_ERROR(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &memory), -ENODEV,
		    "node.gpus is none");
	CHECK_WORDS(status_text(0, "gpu.state"), "none");
	check_comm_works(self, self->comm);
}

static void bad_lists_of_gpus_are_refused(UNUSED const struct scenario *scenario)
{
	static const char *const lists[] = { "", "0,", "first", "64", "-1", "GPU-12", "none,0" };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		char setting[32];

		snprintf(setting, sizeof(setting), "node.gpus=%s", lists[i]);
		CHECK_WORDS(node_refusal(0, &(struct node_spec){ .setting = setting }), "UUID");
	}
	CHECK_WORDS(node_refusal(0, &(struct node_spec){ .setting = "node.gpus=1, 1" }), "twice");
}

static void a_limit_refuses_and_a_free_refunds(struct rank *self)
{
	const char *setting = self->argument ? "gpu_memory" : "budget.gpu_memory";
	void *first, *second;

	CHECK_OK(rail_mem_alloc(self->client, 2 * GRANULE, RAIL_MEM_DEVICE, &first));
	CHECK_ERROR(rail_mem_alloc(self->client, 2 * GRANULE, RAIL_MEM_DEVICE, &second),
		    RAIL_ERR_LIMIT, "GPU memory");
	CHECK(strstr(rail_last_error(), setting));
	CHECK_EQUAL(status_number(0, "tenants.0.quotas.gpu_memory.used"), 2 * GRANULE);
	CHECK_EQUAL(status_number(0, "budgets.memory.used"), 0);
	CHECK_OK(rail_mem_free(self->client, first));
	CHECK_OK(rail_mem_alloc(self->client, 3 * GRANULE, RAIL_MEM_DEVICE, &second));
	CHECK_OK(rail_mem_free(self->client, second));
}

/* ---- A client without the library ---- */

static struct control_answer ask(int socket, struct control_request request, int fd)
{
	struct control_fds fds = { .count = fd >= 0, .fds = { fd } };
	struct control_answer answer = { 0 };

	CHECK(control_send(socket, &request, sizeof(request), &fds) >= 0);
	while (poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, 0) == 0)
		watchdog_nap();
	CHECK(control_receive(socket, &answer, sizeof(answer), &fds) > 0);
	control_fds_close(&fds);
	return answer;
}

static struct control_answer offer(int socket, int fd, uint64_t bytes, const struct gpu_uuid *uuid)
{
	struct control_request request = { .kind = CONTROL_REGISTER_DEVICE,
					   .device_memory.object.bytes = bytes };

	memcpy(request.device_memory.gpu, uuid, sizeof(*uuid));
	return ask(socket, request, fd);
}

static void check_only_the_daemon_maps(int socket, uint32_t handle)
{
	struct control_request request = {
		.kind = CONTROL_JOIN,
		.join = { .secret = { 1 }, .size = 1, .timeout_ns = NEVER },
	};
	struct control_object object = ask(socket, request, -1).object;

	object.handle = handle;
	request = (struct control_request){ .kind = CONTROL_EXPOSE, .object = object };
	CHECK_EQUAL(ask(socket, request, -1).fault.code, 0);
	request.kind = CONTROL_MAP_MEMORY;
	CHECK_EQUAL(ask(socket, request, -1).fault.code, -EPERM);
	request.kind = CONTROL_OPEN_DOMAIN;
	request.domain.spec =
		(struct domain_spec){ .generation = 1,
				      .shape = { .contexts = 1, .ring_entries = 64 } };
	CHECK_EQUAL(ask(socket, request, -1).fault.code, -EFAULT);
}

static void bad_device_memory_is_refused(struct rank *self)
{
	static const struct gpu_uuid nobodys;
	struct control_request attach = {
		.kind = CONTROL_ATTACH,
		.attach = { CONTROL_VERSION, LAYOUT_VERSION, DEFAULT_WEIGHT, .job = "careless" },
	};
	int socket = control_connect(node_dir(0), CLIENT_SOCKET_NAME, SOCK_SEQPACKET);
	const struct gpu *other = app_use_gpu(1), *gpu = app_use_gpu(0);
	int host = sealed_memfd_create("host", GRANULE), fd;
	const struct gpu_uuid *uuid = &gpu->info.uuid;
	struct control_answer granted;
	struct gpu_memory memory;
	struct fault fault;

	CHECK_EQUAL(gpu_memory_create(gpu, GRANULE, &memory, &fault), 0);
	fd = gpu_memory_export(&memory, &fault);
	CHECK_EQUAL(ask(socket, attach, -1).fault.code, 0);
	CHECK_EQUAL(offer(socket, -1, GRANULE, uuid).fault.code, -EINVAL);
	CHECK_EQUAL(offer(socket, fd, 0, uuid).fault.code, -EINVAL);
	CHECK_EQUAL(offer(socket, fd, UINT64_MAX, uuid).fault.code, -EINVAL);
	CHECK_EQUAL(offer(socket, fd, GRANULE - 1, uuid).fault.code, -EINVAL);
	CHECK_EQUAL(offer(socket, fd, GRANULE, &other->info.uuid).fault.code, -EINVAL);
	CHECK_EQUAL(offer(socket, fd, GRANULE, &nobodys).fault.code, -ENODEV);
	CHECK(offer(socket, fd, 2 * GRANULE, uuid).fault.code < 0);
	CHECK(offer(socket, host, GRANULE, uuid).fault.code < 0);
	CHECK_EQUAL(status_number(0, "budgets.gpu_memory.used"), 0);

	granted = offer(socket, fd, GRANULE, uuid);
	CHECK_EQUAL(granted.fault.code, 0);
	check_only_the_daemon_maps(socket, granted.object.handle);
	close(socket);
	AWAIT(status_number(0, "budgets.gpu_memory.used") == 0);
	close(host);
	close(fd);
	gpu_memory_free(&memory);
	check_comm_works(self, self->comm);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(status_and_metrics_show_the_work, "00"),
		SCENARIO(only_the_chosen_gpus_are_used, "0", .node.setting = "node.gpus=1",
			 .variant = "by number"),
		SCENARIO(only_the_chosen_gpus_are_used, "0", .variant = "by UUID",
			 .node.setting = "node.gpus=7, GPU-A1010203-0405-0607-0809-0a0b0c0d0e0f"),
		SCENARIO(gpus_can_be_turned_off, "0", .node.setting = "node.gpus=none"),
		DRIVEN(bad_lists_of_gpus_are_refused, "0"),
		SCENARIO(a_limit_refuses_and_a_free_refunds, "0", WITH(0),
			 .node.setting = "budget.gpu_memory=6M"),
		SCENARIO(a_limit_refuses_and_a_free_refunds, "0", WITH(1),
			 .node.setting = "tenant.default.gpu_memory=6M"),
		SCENARIO(bad_device_memory_is_refused, "0"),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
