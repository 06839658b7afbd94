/* What railctl's commands share: their entry points, messages and the reading of flag values. */
#pragma once

#include "base/util.h"

enum {
	EXIT_USAGE = 2
};

/* Each takes its own name as argv[0] and returns the exit status. */
int run_main(int argc, char **argv);
int bench_main(int argc, char **argv);
int replay_main(int argc, char **argv);
int status_main(int argc, char **argv);
int why_main(int argc, char **argv);
int topo_main(int argc, char **argv);
int plan_main(int argc, char **argv);
int trace_main(int argc, char **argv);
int top_main(int argc, char **argv);
int events_main(int argc, char **argv);
int metrics_main(int argc, char **argv);
int set_main(int argc, char **argv);
int reload_main(int argc, char **argv);
int upgrade_main(int argc, char **argv);
int drain_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int errand_main(int argc, char **argv);
int keygen_main(int argc, char **argv);
int lease_main(int argc, char **argv);

/* One printable line on standard error, in one write, so that ranks do not garble each other. */
void cli_error(const char *format, ...) PRINTF_LIKE(1, 2);

/* These return zero, or say what `flag` accepts and return -EINVAL. */
int cli_number(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *value);
/* Seconds, with an optional fraction and "s". */
int cli_seconds(const char *flag, const char *text, double least, double most, uint64_t *ns);
/* Bytes, with an optional binary K, M, G or T. */
int cli_size(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *bytes);
/* `choices` ends with NULL. */
int cli_choice(const char *flag, const char *text, const char *const *choices, unsigned *index);

/* Whether a launcher has given this process a rank. */
bool cli_is_launched(void);
