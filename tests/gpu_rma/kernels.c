#include "tests/gpu_rma/kernels.h"

#include <railyard/device.h>

#define PIECE_BYTES (PIECE_WORDS * sizeof(uint32_t))
#define AT(a, field, piece) \
	rail_at((a)->window, offsetof(struct circuit, field) + (piece)*PIECE_BYTES)

RAIL_DEVICE uint32_t neighbour(const struct test_arguments *a, uint32_t distance)
{
	return (a->dev.team_index[RAIL_TEAM_WORLD] + distance) % a->dev.team_size[RAIL_TEAM_WORLD];
}

RAIL_DEVICE uint32_t previous(const struct test_arguments *a)
{
	return neighbour(a, a->dev.team_size[RAIL_TEAM_WORLD] - 1);
}

RAIL_DEVICE uint32_t words_in(uint32_t piece)
{
	return piece % 2 ? PIECE_WORDS : SHORT_PIECE_WORDS;
}

RAIL_DEVICE uint32_t word_of(uint32_t rank, uint32_t round, uint32_t piece, uint32_t i)
{
	return ((round * 16 + rank) * PIECES + piece) * 65537 + i;
}

RAIL_DEVICE bool failed(const struct test_arguments *a, int result)
{
	if (result < 0)
		rail_store32(&a->outcome->error, (uint32_t)-result);
	return result < 0;
}

RAIL_DEVICE void check_piece(struct grid_thread self, const struct test_arguments *a,
			     const uint32_t *words, uint32_t rank, uint32_t round, uint32_t piece)
{
	for (uint32_t i = self.thread; i < words_in(piece); i += self.threads)
		if (words[i] != word_of(rank, round, piece, i))
			rail_store32(&a->outcome->wrong_data, 1);
}

/* Many threads post at once, on a ring that is shorter than the round. */
RAIL_DEVICE bool put_pieces(struct grid_thread self, const struct test_arguments *a, uint32_t round)
{
	rail_notify notify = round % 3 ? rail_quiet() : rail_weak(1, 1);
	bool has_failed = false;

	for (uint32_t piece = 0; piece < PIECES; piece++)
		for (uint32_t i = self.thread; i < words_in(piece); i += self.threads)
			a->circuit->outgoing[piece][i] = word_of(neighbour(a, 0), round, piece, i);
	block_sync(self);
	for (uint32_t piece = self.thread; !has_failed && piece < PIECES; piece += self.threads)
		has_failed = failed(a, rail_dev_put(&a->dev, 0, rail_in_world(neighbour(a, 1)),
						    AT(a, incoming, piece), AT(a, outgoing, piece),
						    words_in(piece) * sizeof(uint32_t), notify));
	return !block_any(self, has_failed);
}

/* The three ways to know that data has come take turns: weak signals, a strong one, and a flag. */
RAIL_DEVICE int await_pieces(const struct test_arguments *a, uint32_t round)
{
	rail_peer next = rail_in_world(neighbour(a, 1));
	const rail_dev *dev = &a->dev;
	int r;

	if (round % 3 == 0) {
		r = rail_dev_shadow_add(dev, 0, 1, PIECES, NULL);
		return r < 0 ? r : rail_dev_shadow_wait(dev, 0, 1, 64);
	}
	if (round % 3 == 1) {
		r = rail_dev_signal(dev, 0, next, rail_strong(0, 1));
		return r < 0 ? r : rail_dev_signal_wait(dev, 0, 0, round / 3 + 1, 64);
	}
	r = rail_dev_flush(dev, 0);
	if (r >= 0)
		r = rail_dev_put_value(dev, 0, next, AT(a, flag, 0), round, 8, rail_quiet());
	return r < 0 ? r : rail_dev_value_wait(dev, &a->circuit->flag, round, 64, previous(a));
}

RAIL_DEVICE int fetch_back(const struct test_arguments *a, uint32_t round, uint32_t piece)
{
	int r = rail_dev_barrier(&a->dev, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE);

	if (r >= 0)
		r = rail_dev_get(&a->dev, 0, rail_in_world(neighbour(a, 1)), AT(a, fetched, 0),
				 AT(a, incoming, piece), words_in(piece) * sizeof(uint32_t),
				 rail_counted(rail_quiet(), 0));
	return r < 0 ? r : rail_dev_counter_wait(&a->dev, 0, 0, round + 1, 64);
}

RAIL_DEVICE bool run_round(struct grid_thread self, const struct test_arguments *a, uint32_t round)
{
	uint32_t back = round % PIECES;

	if (!put_pieces(self, a, round) ||
	    block_any(self, !self.thread && failed(a, await_pieces(a, round))))
		return false;
	for (uint32_t piece = 0; piece < PIECES; piece++)
		check_piece(self, a, a->circuit->incoming[piece], previous(a), round, piece);
	block_sync(self);
	if (block_any(self, !self.thread && failed(a, fetch_back(a, round, back))))
		return false;
	check_piece(self, a, a->circuit->fetched, neighbour(a, 0), round, back);
	return !block_any(self,
			  !self.thread && failed(a, rail_dev_barrier(&a->dev, 0, 1, RAIL_TEAM_WORLD,
								     RAIL_BARRIER_COUNTING)));
}

KERNEL(circulate, struct test_arguments)
{
	uint32_t done = 0;

	rail_store32(&arguments->outcome->has_begun, 1);
	while (done < arguments->rounds &&
	       run_round(self, arguments, arguments->first_round + done))
		done++;
}

KERNEL(post_only, struct test_arguments)
{
	const struct test_arguments *a = arguments;

	for (uint32_t piece = self.thread; piece < a->rounds; piece += self.threads)
		failed(a, rail_dev_put(&a->dev, 0, rail_in_world(neighbour(a, 1)),
				       AT(a, incoming, piece), AT(a, outgoing, piece), PIECE_BYTES,
				       rail_weak(0, 1)));
}

KERNEL(await_signal, struct test_arguments)
{
	rail_store32(&arguments->outcome->has_begun, 1);
	if (!self.thread)
		failed(arguments,
		       rail_dev_signal_wait(&arguments->dev, 0, 0, arguments->rounds, 64));
}

KERNEL(crash, struct test_arguments)
{
	/* The lowest page is never mapped. NOLINTNEXTLINE(performance-no-int-to-ptr) */
	volatile uint32_t *nowhere = (volatile uint32_t *)(uintptr_t)(arguments->rounds + 64);

	nowhere[self.thread] = 1;
}
