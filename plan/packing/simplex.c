#include "plan/packing/simplex.h"

#include <float.h>
#include <string.h>

#define LEAST_GAIN 1e-6
#define LEAST_PIVOT 1e-9
#define NOISE 1e-13 /* flushed to zero long before it is subnormal, which threads treat unalike */
#define TIE_BREAK 1e-9 /* sets the capacities apart, so that every pivot makes progress */
#define MOST_RELEASES 32
#define EVICTION_BIAS 0.1 /* the least loss is seldom all, and less so for a faster tree */
#define NO_ROW UINT32_MAX

void simplex_begin(struct simplex *simplex, const struct demand *demand, double unit_bits_per_s)
{
	simplex->lanes = demand->lanes;
	simplex->count = 0;
	simplex->held = 0;
	for (uint32_t lane = 0; lane < demand->lanes; lane++) {
		simplex->per_bit[lane] = unit_bits_per_s / (double)demand->bits_per_s[lane];
		simplex->values[lane] = 1 + TIE_BREAK * (lane * lane * 31 % 521);
		simplex->row_variable[lane] = simplex->place[lane] = (uint16_t)lane;
	}
	simplex->values[demand->lanes] = 0;
}

void simplex_prices(const struct simplex *simplex, double prices[MAX_LANES])
{
	memset(prices, 0, simplex->lanes * sizeof(*prices));
	for (uint32_t column = 0; column < simplex->count; column++) {
		uint32_t lane = simplex->column_variable[column];

		prices[lane] =
			MAX(simplex->columns[column][simplex->lanes], 0) * simplex->per_bit[lane];
	}
}

double simplex_gain(const struct candidate *candidate, const double prices[MAX_LANES])
{
	double gain = candidate->worth;

	for (uint32_t i = 0; i < candidate->usage.count; i++)
		gain -= prices[candidate->usage.uses[i].lane] * candidate->usage.uses[i].bits;
	return gain > LEAST_GAIN ? gain : 0;
}

static inline double denoised(double value)
{
	return __builtin_fabs(value) < NOISE ? 0 : value;
}

static void add_multiple(double *restrict to, const double *restrict from, double factor,
			 uint32_t count)
{
	size_t i = 0;

	/* Compilers vectorise this form at -O2. */
	for (; i + 4 <= count; i += 4) {
		to[i] += factor * from[i];
		to[i + 1] += factor * from[i + 1];
		to[i + 2] += factor * from[i + 2];
		to[i + 3] += factor * from[i + 3];
	}
	for (; i < count; i++)
		to[i] += factor * from[i];
}

/* The row whose variable is first to reach zero as the column's grows. */
static uint32_t tightest_row(const struct simplex *simplex, const double *column)
{
	uint32_t tightest = NO_ROW;

	for (uint32_t row = 0; row < simplex->lanes; row++)
		if (column[row] > LEAST_PIVOT &&
		    (tightest == NO_ROW || simplex->values[row] * column[tightest] <
						   simplex->values[tightest] * column[row]))
			tightest = row;
	return tightest;
}

static void eliminate(double *from, const double *column, uint32_t row, uint32_t rows)
{
	double ratio = denoised(from[row] / column[row]);

	if (ratio != 0)
		add_multiple(from, column, -ratio, rows);
	from[row] = ratio;
}

static void drop_column(struct simplex *simplex, uint32_t column)
{
	uint32_t last = --simplex->count;

	if (column == last)
		return;
	memcpy(simplex->columns[column], simplex->columns[last],
	       (simplex->lanes + 1) * sizeof(double));
	simplex->column_variable[column] = simplex->column_variable[last];
	simplex->place[simplex->column_variable[column]] = (uint16_t)(MAX_LANES + column);
}

/* Swaps the variables of a row and a column. A tree that leaves its row is forgotten. */
static void pivot(struct simplex *simplex, uint32_t row, uint32_t column)
{
	uint16_t entering = simplex->column_variable[column], leaving = simplex->row_variable[row];
	double *entries = simplex->columns[column], inverse = 1 / entries[row];
	uint32_t rows = simplex->lanes + 1;

	simplex->work += (uint64_t)rows * (simplex->count + 8);
	for (uint32_t i = 0; i < rows; i++)
		entries[i] = i == row ? entries[i] : denoised(entries[i]);
	eliminate(simplex->values, entries, row, rows);
	for (uint32_t other = 0; other < simplex->count; other++)
		if (other != column)
			eliminate(simplex->columns[other], entries, row, rows);
	simplex->row_variable[row] = entering;
	simplex->place[entering] = (uint16_t)row;
	if (leaving >= MAX_LANES) {
		simplex->held &= ~BIT(leaving - MAX_LANES);
		drop_column(simplex, column);
		return;
	}
	for (uint32_t i = 0; i < rows; i++)
		entries[i] *= -inverse;
	entries[row] = inverse;
	simplex->column_variable[column] = leaving;
	simplex->place[leaving] = (uint16_t)(MAX_LANES + column);
}

/* Lets a lane go that is better not kept full. Returns whether there was one. */
static bool release_lane(struct simplex *simplex)
{
	uint32_t best = 0, row = NO_ROW;
	double least = -LEAST_PIVOT;

	for (uint32_t column = 0; column < simplex->count; column++) {
		if (simplex->columns[column][simplex->lanes] < least) {
			least = simplex->columns[column][simplex->lanes];
			best = column;
		}
	}
	if (least < -LEAST_PIVOT)
		row = tightest_row(simplex, simplex->columns[best]);
	if (row != NO_ROW)
		pivot(simplex, row, best);
	return row != NO_ROW;
}

static void release_lanes(struct simplex *simplex)
{
	for (uint32_t i = 0; i < MOST_RELEASES && release_lane(simplex); i++)
		continue;
}

/* The candidate's column, in terms of the variables that are basic. */
static void express(const struct simplex *simplex, const struct candidate *candidate,
		    double *column)
{
	memset(column, 0, simplex->lanes * sizeof(*column));
	column[simplex->lanes] = -candidate->worth;
	for (uint32_t i = 0; i < candidate->usage.count; i++) {
		struct lane_use use = candidate->usage.uses[i];
		double fill = use.bits * simplex->per_bit[use.lane];
		uint32_t place = simplex->place[use.lane];

		if (place < MAX_LANES)
			column[place] += fill;
		else
			add_multiple(column, simplex->columns[place - MAX_LANES], fill,
				     simplex->lanes + 1);
	}
}

bool simplex_offer(struct simplex *simplex, const struct candidate *candidate, uint32_t most)
{
	uint32_t column = simplex->count, slot = (uint32_t)__builtin_ctzll(~simplex->held), row;

	express(simplex, candidate, simplex->columns[column]);
	row = tightest_row(simplex, simplex->columns[column]);
	if (row == NO_ROW || (simplex->count >= most && simplex->row_variable[row] < MAX_LANES))
		return false;
	simplex->trees[slot] = *candidate;
	simplex->held |= BIT(slot);
	simplex->column_variable[simplex->count++] = (uint16_t)(MAX_LANES + slot);
	pivot(simplex, row, column);
	release_lanes(simplex);
	return true;
}

/* What the objective loses at least if the row's variable is forced to zero. */
static double least_loss(const struct simplex *simplex, uint32_t row)
{
	double least = DBL_MAX;

	for (uint32_t column = 0; column < simplex->count; column++) {
		const double *entries = simplex->columns[column];

		if (entries[row] > LEAST_PIVOT)
			least = MIN(least,
				    simplex->values[row] * (entries[simplex->lanes] / entries[row] +
							    EVICTION_BIAS));
	}
	return least;
}

bool simplex_evict(struct simplex *simplex)
{
	uint64_t victim = (uint64_t)__builtin_ctzll(simplex->held);
	double least = DBL_MAX, fine;
	uint32_t row;

	for_each_bit(tree, simplex->held) {
		double loss = least_loss(simplex, simplex->place[MAX_LANES + tree]);

		if (loss < least) {
			least = loss;
			victim = tree;
		}
	}
	/* A tree that is worth less than nothing leaves by itself. */
	row = simplex->place[MAX_LANES + victim];
	fine = simplex->trees[victim].worth + 1;
	simplex->values[simplex->lanes] -= fine * simplex->values[row];
	for (uint32_t column = 0; column < simplex->count; column++)
		simplex->columns[column][simplex->lanes] -= fine * simplex->columns[column][row];
	release_lanes(simplex);
	return !(simplex->held & BIT(victim));
}
