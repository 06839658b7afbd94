/* Divides the segment's bounce area, through which device memory meets links that cannot reach it.
 */
#include "proxy/engine/rma/state.h"

static const uint32_t first_rows[BOUNCE_POOLS + 1] = { 0, 6, 8, 14, 16 };

_Static_assert(BOUNCE_ROWS == 16, "the pools divide all of it");

static uint64_t mask_of(struct bounce bounce)
{
	return low_bits(bounce.blocks) << bounce.first % BOUNCE_ROW_BLOCKS;
}

/* A bit for each block that begins so many free ones. */
static uint64_t free_runs(uint64_t used, uint32_t blocks)
{
	uint64_t starts = ~used;

	for (uint32_t length = 1, step; length < blocks; length += step) {
		step = MIN(length, blocks - length);
		starts &= starts >> step;
	}
	return starts;
}

/* The first fit leaves the later rows whole, for long pieces. */
bool bounce_take(struct hosted *hosted, enum bounce_pool pool, uint64_t bytes,
		 struct bounce *bounce)
{
	uint32_t blocks = (uint32_t)div_round_up(bytes, BOUNCE_BLOCK_BYTES);
	uint64_t *used = hosted->rma.ferry->bounce_used;

	if (bytes > BOUNCE_ROW_BYTES) {
		site_fail_as(&hosted->site, -EPROTO, "a piece of a transfer is too long to stage");
		return false;
	}
	if (!pins_cover_for_gpus(hosted, hosted->site.bounce, BOUNCE_BYTES))
		return false;
	for (uint32_t row = first_rows[pool]; row < first_rows[pool + 1]; row++) {
		uint64_t starts = free_runs(used[row], blocks);

		if (!starts)
			continue;
		*bounce = (struct bounce){
			row * BOUNCE_ROW_BLOCKS + (uint32_t)__builtin_ctzll(starts), blocks
		};
		used[row] |= mask_of(*bounce);
		return true;
	}
	return false;
}

bool bounce_retake(struct hosted *hosted, struct bounce bounce, uint64_t bytes)
{
	uint32_t row = bounce.first / BOUNCE_ROW_BLOCKS;

	if (!bounce.blocks)
		return true;
	if (row >= BOUNCE_ROWS || bounce.blocks != div_round_up(bytes, BOUNCE_BLOCK_BYTES) ||
	    bounce.blocks > BOUNCE_ROW_BLOCKS - bounce.first % BOUNCE_ROW_BLOCKS ||
	    ferry_open(hosted) < 0 || hosted->rma.ferry->bounce_used[row] & mask_of(bounce))
		return false;
	hosted->rma.ferry->bounce_used[row] |= mask_of(bounce);
	return true;
}

void bounce_give_back(struct hosted *hosted, struct bounce *bounce)
{
	if (bounce->blocks)
		hosted->rma.ferry->bounce_used[bounce->first / BOUNCE_ROW_BLOCKS] &=
			~mask_of(*bounce);
	*bounce = (struct bounce){ 0 };
}

void bounce_keep(struct archive archive, struct bounce *bounce)
{
	archive_number(archive, "bounce_first", &bounce->first);
	archive_number(archive, "bounce_blocks", &bounce->blocks);
}
