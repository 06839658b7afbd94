/* raild: one for each node, in the foreground. */
#include <sodium.h>
#include <stdlib.h>

#include "base/log.h"
#include "daemon/config_topology.h"
#include "daemon/daemon.h"
#include "daemon/handover/handover.h"
#include "daemon/service/service.h"

#define EXIT_USAGE 2

/* If this program was to take over, its predecessor comes back instead. */
static int give_up(const struct config *config, const struct fault *fault, int status)
{
	handover_retreat(config, fault);
	log_error("%s", fault->text);
	return status;
}

int main(int argc, char **argv)
{
	struct fault fault = { 0 };
	struct config config = { .argc = argc, .argv = argv };
	int r = sodium_init() < 0 ? fault_set(&fault, -EIO, "libsodium cannot start")
				  : service_find_systemd(&fault);

	if (r < 0)
		return give_up(&config, &fault, EXIT_FAILURE);
	r = handover_is_coming_back() ? 0 : config_load(&config, argc, argv, &fault);
	if (r == CONFIG_HELP_SHOWN)
		return EXIT_SUCCESS;
	if (r < 0) {
		daemon_give_way(&config, &fault);
		return give_up(&config, &fault, EXIT_USAGE);
	}
	r = daemon_run(&config, &fault);
	config_release_topology(&config);
	return r < 0 ? give_up(&config, &fault, EXIT_FAILURE) : EXIT_SUCCESS;
}
