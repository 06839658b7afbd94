/*
 * A rank that exchanges a block with every other, and checks what it gets. It meets them at
 * RAIL_ROOT, or else by an id that rank 0 leaves in the file that the argument names.
 */
#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BLOCK 25000
#define MAX_RANKS 4
#define POLL_US 2000
#define MAX_POLLS 30000

static void require(int condition, const char *otherwise)
{
	if (!condition) {
		fprintf(stderr, "%s\n", otherwise);
		_exit(EXIT_FAILURE);
	}
}

static void check(int result)
{
	require(result >= 0, rail_last_error());
}

static int number_in(const char *variable)
{
	const char *text = getenv(variable);

	require(text != NULL, "RANK and WORLD_SIZE must be set");
	return (int)strtol(text, NULL, 10);
}

static void publish_id(rail_client *client, const char *path, rail_id *id)
{
	FILE *file = fopen("id.partial", "w");

	check(rail_id_create(client, id));
	require(file && fwrite(id, sizeof(*id), 1, file) == 1 && !fclose(file) &&
			!rename("id.partial", path),
		"cannot write the id");
}

static void await_id(const char *path, rail_id *id)
{
	FILE *file;

	for (int polls = 0; !(file = fopen(path, "r")) && polls < MAX_POLLS; polls++)
		usleep(POLL_US);
	require(file && fread(id, sizeof(*id), 1, file) == 1 && !fclose(file), "no id came");
}

int main(int argc, char **argv)
{
	static int32_t sent[MAX_RANKS * BLOCK], received[MAX_RANKS * BLOCK];
	int rank = number_in("RANK"), size = number_in("WORLD_SIZE");
	rail_client *client;
	rail_comm *comm;
	rail_id id;

	require(argc == 2 && size <= MAX_RANKS, "usage: rank ID-FILE");
	check(rail_attach(NULL, &client));
	if (getenv("RAIL_ROOT")) {
		check(rail_comm_join_env(client, NULL, &comm));
	} else {
		if (rank == 0)
			publish_id(client, argv[1], &id);
		else
			await_id(argv[1], &id);
		check(rail_comm_join(client, &id, rank, size, NULL, &comm));
	}
	for (int i = 0; i < size * BLOCK; i++)
		sent[i] = i * MAX_RANKS + rank;
	check(rail_alltoall(comm, sent, received, BLOCK, RAIL_I32, NULL, NULL));
	for (int i = 0; i < size * BLOCK; i++)
		require(received[i] == (rank * BLOCK + i % BLOCK) * MAX_RANKS + i / BLOCK,
			"the data is wrong");
	check(rail_comm_destroy(comm));
	check(rail_detach(client));
	return EXIT_SUCCESS;
}
