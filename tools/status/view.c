#include "tools/status/view.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ipc/segment_timings.h"

#define MOST_CGROUPS 3
#define NOTABLE_WAIT_NS NS_PER_S
#define RECENT_FAILURE_NS (600 * NS_PER_S)

struct view {
	struct screen *screen;
	json_t *before, *now;
	double seconds; /* between them; zero if rates are not known */
};

struct job_row {
	json_t *job, *before;
	double operations, input, sent, received;
	int alarm;
};

static const struct column job_columns[] = {
	{ "JOB", 8, true, 0 },
	{ "TENANT", 9, true, 76 },
	{ "RANKS", 5, false, 66 },
	{ "OPS/s", 5, false, 26 },
	{ "IN/s", 5, false, 60 },
	{ "TX/s", 5, false, 38 },
	{ "RX/s", 5, false, 38 },
	{ "P50", 5, false, 46 },
	{ "P99", 5, false, 54 },
	{ "STATE", 10, true, 0 },
	{ 0 },
};

static const struct column rail_columns[] = {
	{ "RAIL", 8, true, 0 },	   { "OVER", 9, true, 76 },
	{ "LINKS", 5, false, 46 }, { "LOAD", 5, false, 66 },
	{ "UNACK", 5, false, 60 }, { "TX/s", 5, false, 32 },
	{ "RX/s", 5, false, 32 },  { "RESENT/s", 11, false, 60 },
	{ "STATE", 10, true, 0 },  { 0 },
};

static const struct column cgroup_columns[] = {
	{ "OTHER TRAFFIC", 8, true, 0 },
	{ "TX/s", 5, false, 0 },
	{ "RX/s", 5, false, 0 },
	{ "INTERFACE", 22, true, 60 },
	{ 0 },
};

/* The entry of the earlier report's list that agrees with this one in those fields, or NULL. */
static json_t *earlier(const struct view *view, const char *list, json_t *entry,
		       const char *const *fields)
{
	json_t *candidate;
	size_t i;

	json_array_foreach(json_object_get(view->before, list), i, candidate) {
		const char *const *field = fields;

		while (*field && json_equal(json_object_get(candidate, *field),
					    json_object_get(entry, *field)))
			field++;
		if (!*field)
			return candidate;
	}
	return NULL;
}

/* A count that has fallen belongs to a newcomer with an old name. */
static double growth(json_t *before, json_t *now, const char *key)
{
	long long was = number_of(before, key), is = number_of(now, key);

	return (double)(is >= was ? is - was : is);
}

static struct words rate_of(const struct view *view, double amount)
{
	return view->seconds > 0 ? brief_number(amount / view->seconds) : words_of("-");
}

static void count_latencies(json_t *job, uint64_t *buckets)
{
	json_t *latencies, *bucket;
	const char *name;
	size_t i;

	json_object_foreach(json_object_get(job, "latency"), name, latencies)
		json_array_foreach(json_object_get(latencies, "buckets"), i, bucket)
			buckets[latency_bucket(
				(uint64_t)json_integer_value(json_array_get(bucket, 0)) - 1)] +=
				(uint64_t)json_integer_value(json_array_get(bucket, 1));
}

static struct words percentile_of(const struct job_row *row, double fraction)
{
	uint64_t was[LATENCY_BUCKETS] = { 0 }, buckets[LATENCY_BUCKETS] = { 0 }, ns;

	count_latencies(row->before, was);
	count_latencies(row->job, buckets);
	for (size_t i = 0; i < LATENCY_BUCKETS; i++)
		buckets[i] -= buckets[i] >= was[i] ? was[i] : 0;
	ns = latency_percentile_ns(buckets, fraction);
	return ns ? brief_time((double)ns) : words_of("-");
}

static struct words state_of(const struct view *view, const struct job_row *row)
{
	json_t *job = row->job;

	if (number_of(job, "failed"))
		return words_of("FAILED");
	if (number_of(job, "stalled"))
		return words_of("STALL %s", time_of(job, "oldest_ns").text);
	if (view->seconds > 0 && row->operations > 0)
		return words_of("running");
	if (number_of(job, "oldest_ns") >= (long long)NOTABLE_WAIT_NS)
		return words_of("wait %s", time_of(job, "oldest_ns").text);
	return words_of(number_of(job, "in_flight") ? "running" : view->seconds > 0 ? "idle" : "-");
}

static struct job_row job_row_of(const struct view *view, json_t *job)
{
	json_t *before =
		earlier(view, "jobs", job, (const char *[]){ "name", "tenant", "uid", NULL });
	/* It falls when a domain is closed. */
	long long one_sided =
		number_of(job, "one_sided_taken") - number_of(before, "one_sided_taken");

	return (struct job_row){
		.job = job,
		.before = before,
		.operations = growth(before, job, "collectives_done") +
			      growth(before, job, "messages_done") + (double)MAX(one_sided, 0),
		.input = growth(before, job, "input_bytes"),
		.sent = growth(before, job, "bytes_sent"),
		.received = growth(before, job, "bytes_received"),
		.alarm = number_of(job, "failed") ? 2 : number_of(job, "stalled") > 0,
	};
}

/* Jobs in trouble, and then the busiest. */
static int compare_jobs(const void *first, const void *second)
{
	const struct job_row *a = first, *b = second;
	const double ahead[] = { a->alarm - b->alarm, a->sent + a->received - b->sent - b->received,
				 a->input - b->input, a->operations - b->operations };

	for (size_t i = 0; i < ARRAY_SIZE(ahead); i++)
		if (ahead[i] != 0)
			return ahead[i] > 0 ? -1 : 1;
	return strcmp(text_of(a->job, "name"), text_of(b->job, "name"));
}

static void draw_job(const struct view *view, const struct job_row *row)
{
	const struct words cells[] = {
		words_of("%s", text_of(row->job, "name")),
		words_of("%s", text_of(row->job, "tenant")),
		words_of("%lld", number_of(row->job, "ranks")),
		rate_of(view, row->operations),
		rate_of(view, row->input),
		rate_of(view, row->sent),
		rate_of(view, row->received),
		percentile_of(row, 0.5),
		percentile_of(row, 0.99),
		state_of(view, row),
	};

	screen_row(view->screen, row->alarm ? LOOK_ALARM : LOOK_PLAIN, job_columns, cells);
}

static void draw_jobs(const struct view *view, size_t room)
{
	json_t *jobs = json_object_get(view->now, "jobs");
	size_t count = json_array_size(jobs), shown = count <= room ? count : MAX(room, 2) - 1;
	struct job_row *rows = calloc(count + 1, sizeof(*rows));

	screen_row(view->screen, LOOK_HEADING, job_columns, NULL);
	if (!rows || !count) {
		screen_line(view->screen, LOOK_PLAIN, rows ? "(no jobs)" : "(out of memory)");
		free(rows);
		return;
	}
	for (size_t i = 0; i < count; i++)
		rows[i] = job_row_of(view, json_array_get(jobs, i));
	qsort(rows, count, sizeof(*rows), compare_jobs);
	for (size_t i = 0; i < shown; i++)
		draw_job(view, &rows[i]);
	if (shown < count)
		screen_line(view->screen, LOOK_PLAIN,
			    words_of("(and %zu more)", count - shown).text);
	free(rows);
}

static void draw_rail(const struct view *view, json_t *rail)
{
	double sent = 0, received = 0, resent = 0, unacknowledged = 0;
	double capacity = (double)number_of(rail, "bits_per_s") / 8 * view->seconds;
	size_t i, links = 0, up = 0;
	json_t *link;

	json_array_foreach(json_object_get(view->now, "links"), i, link) {
		json_t *before;

		if (number_of(link, "rail") != number_of(rail, "rail"))
			continue;
		before = earlier(view, "links", link, (const char *[]){ "id", "rail", NULL });
		sent += growth(before, link, "bytes_sent");
		received += growth(before, link, "bytes_received");
		resent += growth(before, link, "bytes_resent");
		unacknowledged += (double)number_of(link, "bytes_unacknowledged");
		up += is_set(link, "up");
		links++;
	}
	screen_row(view->screen, up < links ? LOOK_ALARM : LOOK_PLAIN, rail_columns,
		   (struct words[]){
			   words_of("%lld %s", number_of(rail, "rail"), text_of(rail, "nic")),
			   words_of("%s", text_of(rail, "transport")),
			   words_of("%zu/%zu", up, links),
			   capacity > 0 ? words_of("%.0f%%", 100 * MAX(sent, received) / capacity)
					: words_of("-"),
			   brief_number(unacknowledged),
			   rate_of(view, sent),
			   rate_of(view, received),
			   rate_of(view, resent),
			   words_of("%s", up < links ? "LINK DOWN" : text_of(rail, "state")),
		   });
}

struct other_row {
	const char *who, *interface;
	long long sent, received;
};

/* Keeps the busiest, in order. */
static void rank_other(struct other_row *rows, const char *who, json_t *interface, json_t *traffic)
{
	struct other_row row = { who, text_of(interface, "name"),
				 number_of(traffic, "sent_bytes_per_s"),
				 number_of(traffic, "received_bytes_per_s") };

	for (size_t i = 0; i < MOST_CGROUPS; i++) {
		struct other_row displaced = rows[i];

		if (MAX(row.sent, row.received) > MAX(displaced.sent, displaced.received)) {
			rows[i] = row;
			row = displaced;
		}
	}
}

static size_t find_others(const struct view *view, struct other_row *rows)
{
	json_t *bypass = json_object_get(view->now, "bypass"), *interface, *cgroup;
	size_t i, j, count = 0;

	json_array_foreach(json_object_get(bypass, "interfaces"), i, interface) {
		json_array_foreach(json_object_get(interface, "cgroups"), j, cgroup)
			rank_other(rows, text_of(cgroup, is_known(cgroup, "path") ? "path" : "id"),
				   interface, cgroup);
		rank_other(rows, "(other users)", interface, json_object_get(interface, "hidden"));
		rank_other(rows, "(no known cgroup)", interface,
			   json_object_get(interface, "unattributed"));
	}
	while (count < MOST_CGROUPS && rows[count].who)
		count++;
	return count;
}

static void draw_others(struct screen *screen, const struct other_row *rows, size_t count)
{
	screen_line(screen, LOOK_PLAIN, "");
	screen_row(screen, LOOK_HEADING, cgroup_columns, NULL);
	for (size_t i = 0; i < count; i++)
		screen_row(screen, LOOK_PLAIN, cgroup_columns,
			   (struct words[]){ words_of("%s", rows[i].who),
					     brief_number((double)rows[i].sent),
					     brief_number((double)rows[i].received),
					     words_of("%s", rows[i].interface) });
}

static json_t *recent_failure(const struct view *view)
{
	json_t *failures = json_object_get(view->now, "failures");
	json_t *latest = json_array_get(failures, json_array_size(failures) - 1);

	return number_of(latest, "age_ns") < (long long)RECENT_FAILURE_NS ? latest : NULL;
}

static void draw_title(const struct view *view, const char *trouble)
{
	json_t *now = view->now;
	time_t seconds = time(NULL);
	char when[16] = "";
	struct tm local;

	if (localtime_r(&seconds, &local))
		strftime(when, sizeof(when), "%T", &local);
	screen_line(view->screen, LOOK_PLAIN,
		    words_of("%s  node %s  jobs %zu  clients %zu  rates in bytes%s", when,
			     text_of(json_object_get(now, "node"), "name"),
			     json_array_size(json_object_get(now, "jobs")),
			     json_array_size(json_object_get(now, "clients")),
			     view->screen->is_terminal ? "  q quits" : "")
			    .text);
	if (trouble || view->screen->rows_left > 8)
		screen_line(view->screen, LOOK_ALARM, trouble ? trouble : "");
}

void view_draw(struct screen *screen, json_t *before, json_t *now, const char *trouble)
{
	struct view view = { .screen = screen, .now = now };
	json_t *rails = json_object_get(now, "rails"), *failure = recent_failure(&view), *rail;
	struct other_row others[MOST_CGROUPS] = { 0 };
	size_t other_count = find_others(&view, others), below, i;

	if (json_equal(json_object_get(json_object_get(before, "node"), "id"),
		       json_object_get(json_object_get(now, "node"), "id"))) {
		view.before = before;
		view.seconds = growth(before, now, "monotonic_ns") / NS_PER_S;
	}
	draw_title(&view, trouble);
	/* Jobs give way to what is below them, but for no more than half of the screen. */
	below = (json_array_size(rails) ? 2 + json_array_size(rails) : 0) +
		(other_count ? 2 + other_count : 0) + (failure ? 3 : 0);
	draw_jobs(&view, MAX(screen->rows_left - MIN(below, screen->rows_left / 2), 2) - 1);
	if (json_array_size(rails) && screen->rows_left >= 2) {
		if (screen->rows_left > 2)
			screen_line(screen, LOOK_PLAIN, "");
		screen_row(screen, LOOK_HEADING, rail_columns, NULL);
		json_array_foreach(rails, i, rail)
			draw_rail(&view, rail);
	}
	if (other_count && screen->rows_left >= 3)
		draw_others(screen, others, other_count);
	if (failure && screen->rows_left >= 3) {
		screen_line(screen, LOOK_PLAIN, "");
		screen_line(screen, LOOK_ALARM,
			    words_of("Job %s failed %s ago:", text_of(failure, "job"),
				     time_of(failure, "age_ns").text)
				    .text);
		screen_line(screen, LOOK_PLAIN, text_of(failure, "message"));
	}
}
