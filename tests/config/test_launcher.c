/* The environments that launchers make. Hosts are numeric, so nothing is looked up or contacted. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libclient/launcher.h"
#include "tests/config/support.h"

#define PLAIN "RANK=1", "WORLD_SIZE=4"
#define TORCHRUN                                                                       \
	PLAIN, "LOCAL_WORLD_SIZE=2", "GROUP_WORLD_SIZE=2", "TORCHELASTIC_RUN_ID=none", \
		"TORCHELASTIC_RESTART_COUNT=0", "MASTER_ADDR=127.0.0.2", "MASTER_PORT=29500"
#define OPEN_MPI                                                                            \
	"OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=6", "OMPI_COMM_WORLD_LOCAL_SIZE=3", \
		"PMIX_NAMESPACE=1984036865", "OMPI_MCA_orte_precondition_transports=b46b-c0b5"
#define HYDRA "PMI_RANK=3", "PMI_SIZE=10", "MPI_LOCALNRANKS=5"
#define SBATCH \
	"SLURM_JOB_ID=77", "SLURM_PROCID=0", "SLURM_NTASKS=16", "SLURM_JOB_NODELIST=127.0.0.[3-6]"
#define SRUN                                                                   \
	SBATCH, "SLURM_STEP_ID=0", "SLURM_PROCID=5", "SLURM_STEP_NUM_TASKS=8", \
		"SLURM_STEP_NUM_NODES=2", "SLURM_STEP_NODELIST=127.0.0.[5-6]"

static struct control_join join;

/* "RANK/SIZE at PLACE", or the error. Later variables replace earlier ones. */
static const char *describe(const char *const *variables)
{
	static struct fault fault;
	static char summary[128];
	char place[ADDRESS_TEXT_BYTES];

	clearenv();
	export_all(variables);
	memset(&join, 0, sizeof(join));
	if (launcher_describe(&join, &fault) < 0)
		return fault.text;
	snprintf(summary, sizeof(summary), "%u/%u at %s", join.rank, join.size,
		 join.place.addresses[0].version ? address_format(&join.place.addresses[0], place)
						 : "home");
	return summary;
}

#define DESCRIBE(...) describe(LIST(__VA_ARGS__))

static bool changes_launch(const char *const *variables, const char *const *changes)
{
	struct control_join changed = { 0 };
	struct fault fault;

	assert_contains(describe(variables), " at ");
	export_all(changes);
	assert_int_equal(launcher_describe(&changed, &fault), 0);
	return memcmp(join.launch, changed.launch, sizeof(join.launch)) != 0;
}

#define assert_parts(variables, ...) assert_true(changes_launch(variables, LIST(__VA_ARGS__)))
#define assert_meets(variables, ...) assert_false(changes_launch(variables, LIST(__VA_ARGS__)))

static void the_innermost_launcher_decides(UNUSED void **state)
{
	assert_string_equal(DESCRIBE(PLAIN), "1/4 at home");
	assert_string_equal(DESCRIBE(SRUN), "5/8 at 127.0.0.5:7477");
	assert_string_equal(DESCRIBE(SRUN, TORCHRUN), "1/4 at 127.0.0.2:7477");
	assert_string_equal(DESCRIBE(SRUN, OPEN_MPI), "2/6 at 127.0.0.3:7477");
	assert_string_equal(DESCRIBE(SBATCH, OPEN_MPI), "2/6 at 127.0.0.3:7477");
	assert_string_equal(DESCRIBE(SRUN, HYDRA), "3/10 at 127.0.0.3:7477");
	assert_string_equal(DESCRIBE(SRUN, "PMI_RANK=5", "PMI_SIZE=8"), "5/8 at 127.0.0.5:7477");
	assert_string_equal(DESCRIBE(SRUN, "WORLD_SIZE=99", "RANK="), "5/8 at 127.0.0.5:7477");
	assert_string_equal(DESCRIBE(SRUN, PLAIN), "1/4 at 127.0.0.5:7477");
	assert_string_equal(DESCRIBE(SBATCH, PLAIN), "1/4 at home");
	assert_string_equal(DESCRIBE("SLURM_PROCID=1", "SLURM_NTASKS=2"), "1/2 at home");
}

static void finds_the_place(UNUSED void **state)
{
	assert_string_equal(DESCRIBE(TORCHRUN, "LOCAL_WORLD_SIZE=4"), "1/4 at home");
	assert_string_equal(DESCRIBE(TORCHRUN, "LOCAL_WORLD_SIZE=4", "RAIL_ROOT=[::1]:9"),
			    "1/4 at [::1]:9");
	assert_string_equal(DESCRIBE(SRUN, "MASTER_ADDR=::1", "MASTER_PORT=1"),
			    "5/8 at [::1]:7477");
	assert_false(join.place.addresses[0].port_given);
	assert_string_equal(DESCRIBE(SRUN, "SLURM_STEP_NODELIST=gpu[07]"), "5/8 at home");
	assert_string_equal(DESCRIBE(SRUN, "SLURM_STEP_NODELIST=127.[1-2].0.1[07,09],127.0.0.1"),
			    "5/8 at 127.1.0.107:7477");
	assert_string_equal(DESCRIBE(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=6"), "2/6 at home");
	assert_contains(DESCRIBE(OPEN_MPI), "set RAIL_ROOT");
	assert_contains(DESCRIBE(OPEN_MPI, "RANK=2", "WORLD_SIZE=6"), "set RAIL_ROOT");
	assert_contains(DESCRIBE(HYDRA), "set RAIL_ROOT");
}

static void attempts_never_mix(UNUSED void **state)
{
	assert_parts(LIST(PLAIN, "RAIL_LAUNCH_ID=a"), "RAIL_LAUNCH_ID=b");
	assert_parts(LIST(PLAIN), "RAIL_JOB=b");
	assert_parts(LIST(PLAIN, "RAIL_JOB=a RAIL_LAUNCH_ID=b"), "RAIL_JOB=a", "RAIL_LAUNCH_ID=b");
	assert_parts(LIST(SBATCH, PLAIN), "SLURM_JOB_ID=78");
	assert_parts(LIST(TORCHRUN), "TORCHELASTIC_RUN_ID=b");
	assert_parts(LIST(TORCHRUN), "TORCHELASTIC_RESTART_COUNT=1");
	assert_parts(LIST(TORCHRUN, "TORCHELASTIC_RUN_ID=a", "GROUP_WORLD_SIZE=1"),
		     "TORCHELASTIC_RESTART_COUNT=1");
	assert_parts(LIST(TORCHRUN), "MASTER_PORT=29501");
	assert_parts(LIST(TORCHRUN, "RAIL_ROOT=127.0.0.1"), "MASTER_ADDR=127.0.0.9");
	assert_parts(LIST(SRUN), "SLURM_JOB_ID=78");
	assert_parts(LIST(SRUN), "SLURM_STEP_ID=1");
	assert_parts(LIST(SRUN), "SLURM_RESTART_COUNT=1");
	assert_parts(LIST(SRUN, "RANK=5", "WORLD_SIZE=8"), "SLURM_STEP_ID=1");
	assert_parts(LIST(SBATCH, OPEN_MPI), "PMIX_NAMESPACE=2");
	assert_parts(LIST(SBATCH, OPEN_MPI), "OMPI_MCA_orte_precondition_transports=0-0");
	assert_parts(LIST(SBATCH, HYDRA), "SLURM_JOB_ID=78");
}

static void ranks_of_one_attempt_agree(UNUSED void **state)
{
	assert_meets(LIST(SRUN), "SLURM_PROCID=0");
	assert_meets(LIST(SBATCH, OPEN_MPI), SRUN, "OMPI_COMM_WORLD_RANK=5");
	assert_meets(LIST(SBATCH, HYDRA), SRUN, "PMI_RANK=9");
	assert_meets(LIST(SRUN, TORCHRUN), "SLURM_JOB_ID=78", "SLURM_STEP_ID=1", "RANK=3");
	assert_meets(LIST(TORCHRUN), "MASTER_ADDR=127.0.0.1");
	assert_meets(LIST(TORCHRUN, "TORCHELASTIC_RUN_ID=a"), "TORCHELASTIC_RESTART_COUNT=1");
}

static void a_stale_rank_under_mpirun_is_refused(UNUSED void **state)
{
	assert_contains(DESCRIBE(OPEN_MPI, PLAIN),
			"WORLD_SIZE is 4, but OMPI_COMM_WORLD_SIZE is 6");
	assert_string_equal(DESCRIBE(OPEN_MPI, PLAIN, "WORLD_SIZE=12"), "1/12 at home");
	assert_string_equal(DESCRIBE(OPEN_MPI, PLAIN, "RAIL_LAUNCH_ID=a"), "1/4 at home");
	assert_string_equal(DESCRIBE(OPEN_MPI, TORCHRUN), "1/4 at 127.0.0.2:7477");
}

static void long_values_do_not_collide(UNUSED void **state)
{
	char first[2048], second[2048];

	snprintf(first, sizeof(first), "RAIL_JOB=%02000d", 1);
	snprintf(second, sizeof(second), "RAIL_JOB=%02000d", 2);
	assert_parts(LIST(PLAIN, first), second);
	assert_parts(LIST(SRUN, first), "SLURM_STEP_ID=1");
	assert_meets(LIST(PLAIN, first), "RANK=0");
}

static void errors_name_the_variable(UNUSED void **state)
{
	assert_contains(DESCRIBE("HOME=/"), "railctl run");
	assert_contains(DESCRIBE("RANK=0"), "RANK is set but WORLD_SIZE is not");
	assert_contains(DESCRIBE(PLAIN, "RANK=4"), "from 0 to 3, as WORLD_SIZE is 4");
	assert_contains(DESCRIBE(PLAIN, "RANK=-1"), "RANK is \"-1\"");
	assert_contains(DESCRIBE(PLAIN, "RANK=4294967297"), "RANK is \"4294967297\"");
	assert_contains(DESCRIBE(PLAIN, "WORLD_SIZE=0"), "WORLD_SIZE is \"0\"");
	assert_contains(DESCRIBE(PLAIN, "WORLD_SIZE=16385"), "from 1 to 16384");
	assert_contains(DESCRIBE(PLAIN, "LOCAL_WORLD_SIZE=2x"), "LOCAL_WORLD_SIZE is \"2x\"");
	assert_contains(DESCRIBE(PLAIN, "RAIL_ROOT=127.0.0.1:x"), "RAIL_ROOT: the port");
	assert_contains(DESCRIBE(PLAIN, "RAIL_ROOT=127.0.0.1:0"), "RAIL_ROOT: port 0");
	assert_contains(DESCRIBE(PLAIN, "MASTER_ADDR=fe80::1"),
			"MASTER_ADDR: fe80::1 is link-local");
	assert_contains(DESCRIBE(SRUN, "SLURM_STEP_NODELIST=n[1-"), "SLURM_STEP_NODELIST is");
	assert_contains(DESCRIBE(SBATCH), "start it with srun");
	assert_contains(DESCRIBE(SBATCH, "SLURM_STEP_ID=4294967290"), "start it with srun");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_innermost_launcher_decides),
		cmocka_unit_test(finds_the_place),
		cmocka_unit_test(attempts_never_mix),
		cmocka_unit_test(ranks_of_one_attempt_agree),
		cmocka_unit_test(a_stale_rank_under_mpirun_is_refused),
		cmocka_unit_test(long_values_do_not_collide),
		cmocka_unit_test(errors_name_the_variable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
