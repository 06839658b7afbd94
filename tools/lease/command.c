/*
 * railctl lease. It becomes the program, so signals, the terminal and the exit status need no
 * passing on, and there is no go-between whose death could end the lease early.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/lease/request.h"

#define TIMEOUT_S 30
#define LOWEST_LEASE_FD 10 /* scripts redirect those below */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static const char usage[] =
	"Usage: railctl lease --contexts C [FLAG]... -- PROGRAM [ARGUMENT]...\n"
	"       railctl lease --contexts C [FLAG]... --dry-run\n"
	"Reserve a NIC's QPs and counters for as long as a program that drives it lives.\n"
	"\n"
	"  --contexts C       how many contexts the program opens\n"
	"  --signals S        the signals of each context [as many as fit]\n"
	"  --peers P          the peers of each context, where each costs a QP [1]\n"
	"  --nic NAME         the NIC [the active one with the most room]\n"
	"  --model MODEL      the costs: efa or verbs [the NIC's]\n"
	"  --dry-run          print the grant and take nothing; with --model and neither\n"
	"                     --nic nor --dir, for an idle NIC and with no daemon\n"
	"  --dir DIR          the daemon's directory [$RAIL_DIR, then /run/railyard, then\n"
	"                     that of this user's own daemon]\n"
	"  --timeout SECONDS  how long to wait for the daemon [30]\n"
	"\n"
	"The program finds its grant in RAIL_LEASE_CONTEXTS, RAIL_LEASE_SIGNALS,\n"
	"RAIL_LEASE_QPS, RAIL_LEASE_COUNTERS and RAIL_LEASE_NIC. A lease that does not\n"
	"fit is refused with status 75.\n";

enum {
	FLAG_CONTEXTS = FLAG_OWN,
	FLAG_SIGNALS,
	FLAG_PEERS,
	FLAG_NIC,
	FLAG_MODEL,
	FLAG_DRY_RUN,
};

static const struct option flags[] = {
	{ "contexts", required_argument, NULL, FLAG_CONTEXTS },
	{ "signals", required_argument, NULL, FLAG_SIGNALS },
	{ "peers", required_argument, NULL, FLAG_PEERS },
	{ "nic", required_argument, NULL, FLAG_NIC },
	{ "model", required_argument, NULL, FLAG_MODEL },
	{ "dry-run", no_argument, NULL, FLAG_DRY_RUN },
	SHARED_FLAGS,
	{ 0 },
};

struct wishes {
	struct control_lease lease;
	const char *dir;
	uint32_t timeout_s;
};

static int read_count(const char *flag, uint64_t least, uint64_t most, uint32_t *count)
{
	uint64_t number = 0;
	int r = cli_number(flag, optarg, least, most, &number);

	*count = (uint32_t)number;
	return r;
}

static int take_flag(struct control_lease *lease, int flag)
{
	int model;

	switch (flag) {
	case FLAG_CONTEXTS:
		return read_count("--contexts", 1, MAX_LEASE_COUNT, &lease->shape.contexts);
	case FLAG_SIGNALS:
		return read_count("--signals", 0, MAX_LEASE_COUNT, &lease->shape.signals);
	case FLAG_PEERS:
		return read_count("--peers", 1, MAX_LEASE_COUNT, &lease->shape.peers);
	case FLAG_NIC:
		text_copy(lease->nic, sizeof(lease->nic), optarg);
		if (*optarg && !strcmp(lease->nic, optarg))
			return 0;
		cli_error("--nic takes a name that 'railctl status' lists, not '%s'", optarg);
		return -EINVAL;
	case FLAG_MODEL:
		model = lease_model_parse(optarg);
		if (model < 0)
			cli_error("--model takes efa or verbs, not '%s'", optarg);
		lease->model = (uint32_t)model;
		return MIN(model, 0);
	case FLAG_DRY_RUN:
		lease->is_dry_run = true;
	}
	return 0;
}

static int reckon_alone(const struct control_lease *lease, struct lease_grant *grant,
			struct fault *fault)
{
	*grant = (struct lease_grant){
		.model = lease->model,
		.cost = lease_cost_default(lease->model),
		.shape = lease->shape,
		.room = { DEFAULT_NIC_QPS, DEFAULT_NIC_COUNTERS },
		.limit = { DEFAULT_NIC_QPS, DEFAULT_NIC_COUNTERS },
	};
	snprintf(grant->nic, sizeof(grant->nic), "an idle %s NIC", lease_model_name(lease->model));
	if (lease_fit(grant))
		return 0;
	lease_describe_shortfall(grant, fault);
	lease_append_cure(grant, NULL, fault);
	return FAULT_LIMIT;
}

static void print_grant(const struct lease_grant *grant)
{
	const struct lease_shape *shape = &grant->shape;

	printf("%u context%s with %u signal%s each, on %s\n", shape->contexts,
	       shape->contexts == 1 ? "" : "s", shape->signals, shape->signals == 1 ? "" : "s",
	       grant->nic);
	printf("  queue pairs: %" PRIu64 " of %" PRIu64 " free\n", grant->takes.qps,
	       grant->room.qps);
	printf("  counters:    %" PRIu64 " of %" PRIu64 " free\n", grant->takes.counters,
	       grant->room.counters);
	printf("  %s model: QPs for a context %u, a peer %u, a signal %u; counters for a QP %u\n",
	       lease_model_name(grant->model), grant->cost.context_qps, grant->cost.peer_qps,
	       grant->cost.signal_qps, grant->cost.qp_counters);
}

static bool export_number(const char *name, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	return setenv(name, text, true) == 0;
}

static int become(char **program, const struct lease_grant *grant, int socket)
{
	int inherited = fcntl(socket, F_DUPFD, LOWEST_LEASE_FD), error;

	if (inherited >= 0 && export_number("RAIL_LEASE_FD", (uint64_t)inherited) &&
	    export_number("RAIL_LEASE_CONTEXTS", grant->shape.contexts) &&
	    export_number("RAIL_LEASE_SIGNALS", grant->shape.signals) &&
	    export_number("RAIL_LEASE_PEERS", grant->shape.peers) &&
	    export_number("RAIL_LEASE_QPS", grant->takes.qps) &&
	    export_number("RAIL_LEASE_COUNTERS", grant->takes.counters) &&
	    setenv("RAIL_LEASE_NIC", grant->nic, true) == 0)
		execvp(program[0], program);
	error = errno;
	cli_error("cannot run '%s': %s", program[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int carry_out(struct wishes *wishes, char **program)
{
	struct control_lease *lease = &wishes->lease;
	const char *job = getenv("RAIL_JOB");
	struct lease_grant grant;
	struct fault fault;
	int r;

	if (*program)
		text_copy(lease->job, sizeof(lease->job), job && *job ? job : basename(*program));
	if (lease->is_dry_run && lease->model && !*lease->nic && !wishes->dir)
		r = reckon_alone(lease, &grant, &fault);
	else
		r = lease_request(wishes->dir, lease, wishes->timeout_s, &grant, &fault);
	if (r < 0) {
		cli_error("%s", fault.text);
		return r == FAULT_LIMIT ? EX_TEMPFAIL : EXIT_FAILURE;
	}
	if (*program && !lease->is_dry_run)
		return become(program, &grant, r);
	print_grant(&grant);
	return EXIT_SUCCESS;
}

int lease_main(int argc, char **argv)
{
	struct flag_reader reader = {
		.usage = usage,
		.letters = "+:h",
		.flags = flags,
		.takes_words = true,
		.timeout_s = TIMEOUT_S,
	};
	struct wishes wishes = {
		.lease = { .control_version = CONTROL_VERSION,
			   .shape = { .peers = 1, .signals = LEASE_MOST_SIGNALS } },
	};
	int flag;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&wishes.lease, flag) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	if (!wishes.lease.shape.contexts) {
		cli_error("lease needs --contexts C; see 'railctl lease --help'");
		return EXIT_USAGE;
	}
	if (optind == argc && !wishes.lease.is_dry_run) {
		cli_error("name the program after --, or give --dry-run");
		return EXIT_USAGE;
	}
	wishes.dir = reader.dir;
	wishes.timeout_s = reader.timeout_s;
	return carry_out(&wishes, argv + optind);
}
