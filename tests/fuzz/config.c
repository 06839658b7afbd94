/* The config file. Whatever loads must load the same when it is saved as Windows saves it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config_topology.h"
#include "tests/fuzz/files.h"

static const char *const samples[] = {
	"[node]\nname = n0\nlisten = 127.0.0.1:7000, [::1]:7001\nkey_file = key\n"
	"port_fallback = yes\nidle_exit = 30s\ntopology = links\nsysfs = /sys\nbypass = no\n"
	"gpus = 0, GPU-01234567-89ab-cdef-0123-456789abcdef\n",
	"[node]\nlisten = 127.0.0.1:1, 127.0.0.2:2\n[link]\ntransport = ofi\nrate = 2.5gbit\n"
	"timeout = 1min\nrelay = off\nprovider = \"tcp\"\nnics = mlx5_0:1, mlx5_1\n"
	"gpu_direct = no\n[engine]\nslots = 4\nthreads = 2\nio_uring = auto\nrail_threads = 0, 1\n"
	"pin = 0-1 2,3\nrealtime = yes\n",
	"[link]\ntraffic_class = 106\nservice_level = 3\npkey_index = 1\n",
	"[budget]\nqps = 64\nclients = 9\ncommunicators = 9\nmemory = 1.5GiB\nsignals = 9\n"
	"counters = 0\npinned = auto\nrelay_memory = 64M\ngpu_memory = unlimited\n"
	"[cost]\nmodel = efa\nefa = context_qps 1, signal_qps 1\nverbs = peer_qps=2\n",
	"[tenant a]\nuid = 1000-1010, 7\nuser = root\ngroup = root\ngid = 5\n"
	"cgroup = /slurm/*/job_*\nweight = 200\nrate = 1gbit\nper = uid\nmemory = 25%\n"
	"[tenant \"b\"]\ncgroup = '/a', '/b'\nqps = 4 ; few\n[tenant default]\nclients = 8\n",
};

void config_sow(void)
{
	size_t bytes;
	uint8_t *text = file_read(SOURCE_ROOT "/systemd/railyard.conf", &bytes);

	seed_add(text, bytes);
	/* Again, with the settings that it has commented out. */
	for (size_t i = 1; i + 1 < bytes; i++)
		if (text[i - 1] == '\n' && text[i] == '#' && text[i + 1] != ' ')
			text[i] = ' ';
	seed_add(text, bytes);
	free(text);
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		seed_add(samples[i], strlen(samples[i]));
}

static int load(struct config *config, const void *text, size_t bytes)
{
	static char *arguments[] = { "raild", "--config", "raild.conf", NULL };
	struct fault fault = { 0 };
	int r;

	file_write("raild.conf", text, bytes);
	r = config_load(config, 3, arguments, &fault);
	if (r < 0)
		require_explained(&fault);
	else
		config_release_topology(config);
	return r;
}

/* Only for lines that a mark or a CR cannot push past the longest. */
static bool is_plain_and_short(const uint8_t *input, size_t bytes)
{
	return bytes && bytes < 4000 && *input != 0xef;
}

void config_run(const uint8_t *input, size_t bytes)
{
	static const char links[] = "[link a]\nends = n0 127.0.0.1, n1 10.0.0.2\nrate = 1gbit\n";
	static struct config config, again;
	char windows[8192] = "\xef\xbb\xbf";
	size_t length = strlen(windows);

	if (!config.argc) {
		file_write("key", links, CLUSTER_KEY_BYTES);
		file_write("links", links, strlen(links));
	}
	if (load(&config, input, bytes) < 0 || !is_plain_and_short(input, bytes))
		return;
	for (size_t i = 0; i < bytes; i++) {
		if (input[i] == '\n')
			windows[length++] = '\r';
		windows[length++] = (char)input[i];
	}
	REQUIRE(load(&again, windows, length) == 0);
	REQUIRE(!memcmp((const char *)&config, (const char *)&again, sizeof(config)));
}
