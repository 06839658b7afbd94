/* The daemon's settings: defaults, then the INI file, then the command line. */
#pragma once

#include <limits.h>
#include <sched.h>

#include "base/address.h"
#include "base/text.h"
#include "daemon/config_tenants.h"
#include "ini/key_file.h"
#include "ipc/lease_cost.h"
#include "proxy/proxy.h"
#include "proxy/transport/fabric.h"
#include "proxy/transport/transport.h"
#include "topology/cabling.h"

#define MAX_PROXY_THREADS 16
#define GPU_LIST_BYTES 1024

enum listen_mode {
	/* DEFAULT_PORT on every address with a key, and on loopback without one. */
	LISTEN_DEFAULT,
	LISTEN_GIVEN, /* `listen`, one for each rail; loopback only, unless there is a key */
	LISTEN_NONE,  /* "--listen none": the daemon serves this node alone */
};

enum bypass_mode {
	BYPASS_AUTO,
	BYPASS_YES,
	BYPASS_NO,
};

struct nic_name {
	char device[NAME_BYTES]; /* empty leaves the choice to the daemon */
	uint32_t port;		 /* zero for any */
};

struct nic_cost {
	struct lease_cost lease;
	uint32_t link_qp_counters; /* of each of the daemon's own QPs */
};

struct config {
	char dir[PATH_MAX];
	enum listen_mode listen_mode;
	struct address listen[MAX_RAILS];
	uint32_t listen_count;
	bool has_key;
	uint8_t key[CLUSTER_KEY_BYTES]; /* a hash of the key file; zeros without one */
	char key_file[PATH_MAX];	/* where it was read from; empty without one */

	char node_name[NAME_BYTES]; /* node.name; default the host name */
	bool port_fallback;	  /* node.port_fallback: with a key too, DEFAULT_PORT is optional */
	uint64_t idle_exit_ns;	  /* node.idle_exit; zero, the default, is never */
	char transport[8];	  /* link.transport: "auto", "tcp", "verbs" or "ofi" */
	uint64_t link_bits_per_s; /* link.rate; zero, the default, measures it */
	uint64_t peer_timeout_ns; /* link.timeout: a peer silent for this long is lost; 30 s */
	bool relay;		  /* link.relay */
	uint64_t max_qps;	  /* budget.qps, of each NIC; 256 */
	uint64_t max_clients;	  /* budget.clients; 1024 */
	uint64_t max_communicators; /* budget.communicators; 4096 */
	uint64_t max_memory_bytes;  /* budget.memory, of rail_mem_alloc(); the machine's memory */
	uint32_t slots;		    /* engine.slots; 8 */
	uint32_t threads;	    /* engine.threads; 1 */
	enum uring_mode uring;	    /* engine.io_uring: auto, yes or no */

	char sysfs[256];		      /* node.sysfs; "/sys" */
	char provider[FABRIC_PROVIDER_BYTES]; /* link.provider; empty for the best */
	struct nic_name nics[MAX_RAILS];      /* link.nics: none, or one for each rail */
	uint32_t nic_count;
	uint64_t max_counters;	   /* budget.counters, of each NIC; 512 */
	uint64_t max_pinned_bytes; /* budget.pinned, of each NIC; zero for what the system allows */
	uint32_t rail_threads[MAX_RAILS]; /* engine.rail_threads: none, or one for each rail */
	uint32_t rail_thread_count;
	bool pin_near_nics;		       /* engine.pin = yes */
	cpu_set_t pin_cpus[MAX_PROXY_THREADS]; /* engine.pin: none, or one for each thread */
	uint32_t pin_count;
	bool realtime;			     /* engine.realtime */
	enum lease_model lease_model;	     /* cost.model */
	struct nic_cost costs[LEASE_MODELS]; /* cost.efa and cost.verbs */

	enum bypass_mode bypass;   /* node.bypass */
	uint64_t max_signals;	   /* budget.signals; 65536 */
	char gpus[GPU_LIST_BYTES]; /* node.gpus: "auto", "none", or names with commas between */
	bool gpu_direct;	   /* link.gpu_direct; yes */
	uint64_t traffic_class;	   /* link.traffic_class */
	uint64_t service_level;	   /* link.service_level */
	uint64_t pkey_index;	   /* link.pkey_index */
	uint64_t max_gpu_bytes;	   /* budget.gpu_memory; zero, the default, for no limit */
	uint64_t max_relay_bytes;  /* budget.relay_memory; 256 MiB */
	struct tenant_sections tenants;

	char topology_file[PATH_MAX]; /* node.topology; empty without one */
	/* Empty without a file. Copies of a config only borrow it, and a reload may replace it. */
	const struct cabling *cabling;
	uint64_t own_links_digest; /* of this node's neighbours and addresses; zero with none */

	int argc; /* the command line, which a reload reads again */
	char **argv;
};

enum {
	CONFIG_HELP_SHOWN = 1
};

/* Zero, CONFIG_HELP_SHOWN after --help or --version, or an error. Needs sodium_init().
 * config_release_topology() follows a success. */
int config_load(struct config *config, int argc, char **argv, struct fault *fault);
