#include "daemon/trace/subject.h"

#include <jansson.h>
#include <string.h>

#include "daemon/daemon.h"
#include "proxy/json.h"

#define MOST_CHOICES 8

struct wish {
	char job[NAME_BYTES], tenant[NAME_BYTES]; /* the second may be empty */
	uint32_t uid;				  /* or NO_UID */
};

struct choices {
	struct owner jobs[MOST_CHOICES];
	size_t count;
	bool has_more;
};

/* Seeing a job is not enough, as the other users of its tenant do. */
static bool viewer_may_trace(const struct viewer *viewer, const struct owner *job)
{
	return viewer->is_operator ||
	       (viewer->uid == job->uid && viewer_may_see_owner(viewer, job));
}

bool owners_are_same(const struct owner *one, const struct owner *other)
{
	return one->uid == other->uid && !strcmp(one->job, other->job) &&
	       !strcmp(one->tenant, other->tenant);
}

static int read_wish(const char *line, struct wish *wish, struct fault *fault)
{
	json_t *request = json_from_text(line, strlen(line));
	const char *job = "", *tenant = "";
	json_int_t uid = NO_UID;
	int r = json_unpack(request, "{ss s?I s?s}", "job", &job, "uid", &uid, "tenant", &tenant);

	text_copy(wish->job, sizeof(wish->job), job);
	text_copy(wish->tenant, sizeof(wish->tenant), tenant);
	wish->uid = (uint32_t)uid;
	json_decref(request);
	if (r < 0 || uid < 0 || uid > NO_UID)
		return fault_set(fault, -EINVAL,
				 "'trace' takes a JSON object, such as {\"job\":\"train\"}");
	return 0;
}

static bool fits(const struct wish *wish, const struct owner *job)
{
	return !strcmp(wish->job, job->job) && (wish->uid == NO_UID || wish->uid == job->uid) &&
	       (!*wish->tenant || !strcmp(wish->tenant, job->tenant));
}

static void note(struct choices *choices, const struct owner *job)
{
	for (size_t i = 0; i < choices->count; i++)
		if (owners_are_same(&choices->jobs[i], job))
			return;
	if (choices->count < MOST_CHOICES)
		choices->jobs[choices->count++] = *job;
	else
		choices->has_more = true;
}

static int list_choices(struct fault *fault, const struct choices *choices)
{
	for (size_t i = 0; i < choices->count; i++)
		fault_append(fault, "%s '%s' (uid %u, tenant %s)", i ? "," : "",
			     choices->jobs[i].job, choices->jobs[i].uid, choices->jobs[i].tenant);
	if (choices->has_more)
		fault_append(fault, ", and more that 'railctl status' shows");
	return fault->code;
}

static int choose(const struct daemon *daemon, const struct viewer *viewer, const struct wish *wish,
		  struct owner *job, struct fault *fault)
{
	struct choices allowed = { 0 }, fitting = { 0 };
	const char *node = daemon->peers.card.name;
	uint32_t foreign_uid = NO_UID;

	list_for_each(client, &daemon->clients.attached, struct client, node) {
		struct owner owner = owner_of_client(client);
		bool may_trace = viewer_may_trace(viewer, &owner);

		if (may_trace)
			note(&allowed, &owner);
		if (may_trace && fits(wish, &owner))
			note(&fitting, &owner);
		else if (fits(wish, &owner) && viewer_may_see_owner(viewer, &owner))
			foreign_uid = owner.uid;
	}
	if (fitting.count == 1) {
		*job = fitting.jobs[0];
		return 0;
	}
	if (fitting.count) {
		fault_set(fault, -ENOTUNIQ,
			  "several jobs have that name; choose with --uid or --tenant among");
		return list_choices(fault, &fitting);
	}
	if (foreign_uid != NO_UID)
		return fault_set(fault, -EPERM,
				 "job '%s' is uid %u's; only that user or an operator may trace it",
				 wish->job, foreign_uid);
	fault_set(fault, -ESRCH, "node %s runs no job '%s'%s that you may trace; %s", node,
		  wish->job, wish->uid != NO_UID || *wish->tenant ? " of that owner" : "",
		  allowed.count ? "choose among"
				: "nor any other, so ask on one of the job's nodes");
	return list_choices(fault, &allowed);
}

int subject_find(const struct daemon *daemon, const struct viewer *viewer, const char *line,
		 struct owner *job, struct fault *fault)
{
	struct wish wish;

	return read_wish(line, &wish, fault) < 0 ? fault->code
						 : choose(daemon, viewer, &wish, job, fault);
}

int subject_find_again(const struct daemon *daemon, const struct viewer *viewer,
		       const struct owner *foreign, struct owner *job, struct fault *fault)
{
	struct wish wish = { .uid = foreign->uid };

	text_copy(wish.job, sizeof(wish.job), foreign->job);
	text_copy(wish.tenant, sizeof(wish.tenant), foreign->tenant);
	if (choose(daemon, viewer, &wish, job, fault) == 0)
		return 0;
	*wish.tenant = '\0';
	if (choose(daemon, viewer, &wish, job, fault) == 0)
		return 0;
	return fault_set(fault, -ESRCH, "its ranks are of no job '%s' of uid %u that you may trace",
			 wish.job, wish.uid);
}
