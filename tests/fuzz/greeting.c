/*
 * Bytes from somebody who lacks the key, as a caller and as a listener that the daemon dials. The
 * seeds are handshakes that were overheard. No input may make a peer of its sender.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/peers/handshake.h"
#include "tests/fuzz/scenes.h"

struct input {
	uint8_t piece_bytes; /* of each write, or zero for all at once */
	uint8_t lingers;     /* it stays until the daemon loses patience */
	struct hello hello;
	struct proof proof;
} __attribute__((packed));

static void sow(void)
{
	struct introduction introduction = { .card = { 1, "n1", 1, .rails = { node_address(1) } },
					     .purpose = PURPOSE_CONTROL,
					     .reception = RECEPTION_ACCEPTED };
	struct handshake sides[2];
	uint8_t key[CLUSTER_KEY_BYTES];

	nodes_start(1);
	memcpy(key, nodes[0].daemon->config->key, sizeof(key));
	introduction.expected_node = nodes[0].daemon->peers.card.node;
	for (int side = 0; side < 2; side++)
		handshake_start(&sides[side], side, key);
	nodes_stop();
	for (int side = 0; side < 2; side++) {
		sides[side].hellos[!side] = sides[!side].hellos[!side];
		sides[side].proofs[!side] = sides[!side].proofs[!side];
		handshake_prove(&sides[side], &introduction);
	}
	for (int i = 0; i < 4; i++)
		seed_add(&(struct input){ i / 2 * 50, i / 2, sides[i % 2].hellos[i % 2],
					  sides[i % 2].proofs[i % 2] },
			 sizeof(struct input));
}

static int open_socket(uint32_t node, bool listens)
{
	struct address address = node_address(node);
	struct sockaddr_storage name;
	socklen_t length = address_to_socket(&address, &name);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	if (listens)
		REQUIRE(bind(fd, (struct sockaddr *)&name, length) == 0 && listen(fd, 64) == 0);
	else
		REQUIRE(connect(fd, (struct sockaddr *)&name, length) == 0);
	return fd;
}

static void speak(int fd, const uint8_t *input, size_t bytes)
{
	size_t piece = input[0] ? MAX(input[0], bytes / 32) : bytes;

	for (size_t at = offsetof(struct input, hello); at < bytes; at += piece) {
		send(fd, input + at, MIN(piece, bytes - at), MSG_NOSIGNAL | MSG_DONTWAIT);
		turns_pass(0);
	}
	if (input[1] % 2)
		turns_pass(LOBBY_PATIENCE_NS + NS_PER_MS);
	close(fd);
	turns_pass(0);
	REQUIRE(list_empty(&nodes[0].daemon->peers.others));
}

static void answer_a_join(const uint8_t *input, size_t bytes)
{
	struct control_request request = {
		.kind = CONTROL_JOIN,
		.join = { .place.addresses = { node_address(1) },
			  .size = 2,
			  .timeout_ns = NS_PER_MS },
	};
	int listener = open_socket(1, true), fd;
	struct rank *rank = rank_new(0);
	struct control_answer answer;

	rank_attach(rank);
	rank_send(rank, &request, -1);
	turns_pass(0);
	fd = accept(listener, NULL, NULL);
	REQUIRE(fd >= 0);
	close(listener);
	speak(fd, input, bytes);
	REQUIRE(rank_receive(rank, &answer, NULL) < 0 && answer.serial == request.serial);
	ranks_free();
}

static void run(const uint8_t *input, size_t bytes)
{
	if (bytes < offsetof(struct input, hello))
		return;
	nodes_start(1);
	speak(open_socket(0, false), input, bytes);
	REQUIRE(nodes[0].daemon->ledger.strays + nodes[0].daemon->ledger.auth_failures == 1);
	answer_a_join(input, bytes);
	REQUIRE(!nodes[0].daemon->peers.lobby.count);
	nodes_stop();
}

const struct target greeting_target = { .name = "greeting", .sow = sow, .run = run };
