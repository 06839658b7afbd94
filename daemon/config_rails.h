/* The settings that describe NICs, GPUs, threads and costs. A fault says only what is wrong. */
#pragma once

#include "daemon/config.h"

/* Each takes its value apart in place. */
int config_read_transport(struct config *config, char *value, struct fault *fault);
int config_read_provider(struct config *config, char *value, struct fault *fault);
int config_read_nics(struct config *config, char *value, struct fault *fault);
int config_read_sysfs(struct config *config, char *value, struct fault *fault);
int config_read_gpus(struct config *config, char *value, struct fault *fault);
int config_read_rail_threads(struct config *config, char *value, struct fault *fault);
int config_read_pin(struct config *config, char *value, struct fault *fault);
int config_read_lease_model(struct config *config, char *value, struct fault *fault);
int config_read_efa_cost(struct config *config, char *value, struct fault *fault);
int config_read_verbs_cost(struct config *config, char *value, struct fault *fault);

/* Whether these settings agree with each other and with node.listen. */
int config_check_rails(const struct config *config, struct fault *fault);

/* libfabric writes a layered provider as "verbs;ofi_rxm"; this compares the core. */
bool config_provider_is(const struct config *config, const char *core);

bool config_wants_gpus(const struct config *config);
bool config_names_gpu(const struct config *config, int number, const char *uuid);
/* How many node.gpus lists; zero for auto and none. */
uint32_t config_gpus_listed(const struct config *config);
