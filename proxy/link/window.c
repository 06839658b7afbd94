/*
 * The measured rate is a peak that decays slowly, from a generous start. An average would spiral
 * down on a busy host: a late wake-up lowers the rate, hence the window, hence the rate.
 */
#include "proxy/link/window.h"

#include "base/clock.h"
#include "proxy/link/wire.h"

#define QUEUE_NS (400 * NS_PER_US) /* beyond the round trip: what a small message may wait */
#define SAMPLE_NS (2 * NS_PER_MS)
#define DECAY_NS (400 * NS_PER_MS) /* of busy time, for the peak to fall by a factor of e */
#define LONGEST_SAMPLE_NS (DECAY_NS / 8)
#define FIRST_BYTES_PER_MS (10 * MIB)
#define GUESS_NS (50 * NS_PER_MS) /* of busy time, after which only what was shown counts */

#define CHUNKS_PER_WINDOW 4
#define MIN_CHUNK_BYTES (16 * KIB)
#define UNPROVEN_CHUNK_BYTES (64 * KIB)
#define MIN_CONFIGURED_BYTES (2 * MIN_CHUNK_BYTES)
#define MIN_MEASURED_BYTES (128 * KIB)
/* With transfers both ways, acknowledgements queue behind data, and the usual least leaves gaps. */
#define MIN_PRIVATE_BYTES (256 * KIB)
#define MAX_BYTES (LINK_PLACES * TRANSPORT_CHUNK_BYTES)

static void resize(struct window *window, uint64_t round_trip_ns)
{
	uint64_t delay_ns = QUEUE_NS + MIN(round_trip_ns, NS_PER_S);
	uint64_t bytes = MIN(window->bytes_per_ms, GIB) * delay_ns / NS_PER_MS;
	uint64_t least = MIN_CONFIGURED_BYTES;

	if (window->measures)
		least = window->is_private ? MIN_PRIVATE_BYTES : MIN_MEASURED_BYTES;
	window->bytes = CLAMP(bytes, least, MAX_BYTES);
}

void window_init(struct window *window, uint64_t bits_per_s)
{
	*window = (struct window){
		.measures = !bits_per_s,
		.bytes_per_ms = bits_per_s ? bits_per_s / 8000 : FIRST_BYTES_PER_MS,
	};
	resize(window, 0);
}

void window_start_small(struct window *window)
{
	if (window->measures)
		window->bytes_per_ms = 0;
	resize(window, 0);
}

static void sample(struct window *window)
{
	uint64_t rate = window->delivered * NS_PER_MS / window->busy_ns;
	uint64_t decay = window->bytes_per_ms * MIN(window->busy_ns, LONGEST_SAMPLE_NS) / DECAY_NS;

	window->bytes_per_ms = MAX(rate, window->bytes_per_ms - decay);
	window->shown_bytes_per_ms = MAX(rate, window->shown_bytes_per_ms);
	window->sampled_ns += MIN(window->busy_ns, LONGEST_SAMPLE_NS / 4);
	if (window->sampled_ns >= GUESS_NS)
		window->bytes_per_ms = MIN(window->bytes_per_ms, window->shown_bytes_per_ms);
	window->delivered = 0;
	window->busy_ns = 0;
}

void window_update(struct window *window, uint64_t round_trip_ns, uint64_t now_ns)
{
	if (window->was_busy)
		window->busy_ns += now_ns - window->updated_ns;
	window->was_busy = window->in_flight > 0;
	window->updated_ns = now_ns;
	if (window->measures && window->delivered && window->busy_ns >= SAMPLE_NS + round_trip_ns)
		sample(window);
	resize(window, round_trip_ns);
}

void window_pause(struct window *window)
{
	window->was_busy = false;
}

uint32_t window_chunk_bytes(const struct window *window)
{
	uint64_t bytes = window->bytes / CHUNKS_PER_WINDOW;

	/* Only whole chunks outlive a connection, and it may be lent for a few milliseconds. */
	if (window->measures)
		bytes = MIN(bytes, MAX(window->shown_bytes_per_ms, UNPROVEN_CHUNK_BYTES));
	return (uint32_t)MIN(round_up(bytes, MIN_CHUNK_BYTES), TRANSPORT_CHUNK_BYTES);
}
