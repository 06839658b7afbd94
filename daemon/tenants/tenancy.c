#include "daemon/tenants/tenancy.h"

#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/tenants/match.h"
#include "daemon/tenants/registry.h"

/* The most that the daemon holds open for one allotment. */
static const uint8_t descriptors_held[QUOTAS] = {
	[QUOTA_CLIENTS] = 5, /* its socket, pidfd, page, doorbell and lifeline */
	[QUOTA_COMMUNICATORS] = 1,
	[QUOTA_MEMORY] = 1,
	[QUOTA_GPU_MEMORY] = 2, /* with its dma-buf */
};

static void enter(struct tenancy *tenancy, struct tenant *tenant)
{
	tenancy->tenant = tenant;
	tenancy->holder.tenant = tenant->name;
	list_append(&tenant->tenancies, &tenancy->node);
}

static void leave(struct tenancy *tenancy)
{
	list_remove(&tenancy->node);
	tenancy->tenant->idle_since_ns = clock_now_ns();
	tenancy->tenant = NULL;
}

int tenancy_open(struct tenancy *tenancy, struct daemon *daemon, int socket, const char *job,
		 const char *holder, struct fault *fault)
{
	int r = identity_read(&tenancy->identity, socket);
	struct tenant *tenant;
	struct match match;

	if (r < 0)
		return system_fault(fault, r, "learn who is asking");
	match = match_identity(&daemon->tenants->in_force.tenants, &tenancy->identity);
	if (match.is_in_doubt)
		return fault_set(
			fault, -EPERM,
			"the daemon tells tenants apart by cgroup, and cannot read this "
			"process's; run raild in the host's PID and cgroup namespaces, with "
			"all of /proc visible");
	tenant = tenant_get(daemon->tenants, match.tenant);
	if (!tenant)
		return system_fault(fault, -ENOMEM, "take another tenant");
	tenancy->job = job;
	tenancy->holder = (struct holder){ .name = holder, .uid = tenancy->identity.uid };
	enter(tenancy, tenant);
	return 0;
}

void tenancy_close(struct tenancy *tenancy, struct daemon *daemon)
{
	const struct tenant *tenant = tenancy->tenant;

	identity_clear(&tenancy->identity);
	if (!tenant)
		return;
	leave(tenancy);
	if (list_empty(&tenant->tenancies))
		tenants_trim(daemon->tenants);
}

void tenancy_move(struct tenancy *tenancy, struct tenant *to)
{
	for (int quota = 0; quota < QUOTAS; quota++)
		budget_transfer(&tenancy->tenant->quotas[quota], &to->quotas[quota],
				&tenancy->holder);
	leave(tenancy);
	enter(tenancy, to);
}

void tenancy_keep(struct tenancy *tenancy, struct daemon *daemon, const char *job,
		  const char *holder, struct archive archive)
{
	char name[NAME_BYTES] = "";
	struct tenant *tenant;

	identity_keep(&tenancy->identity, archive_enter(archive, "identity"));
	if (tenancy->tenant)
		text_copy(name, sizeof(name), tenancy->tenant->name);
	archive_text(archive, "tenant", name, sizeof(name));
	if (!archive_is_loading(archive) || archive_failed(archive))
		return;
	tenant = tenant_get(daemon->tenants, name);
	if (!tenant) {
		archive_check(archive, -ENOMEM, "keep a tenant");
		return;
	}
	tenancy->job = job;
	tenancy->holder = (struct holder){ .name = holder, .uid = tenancy->identity.uid };
	enter(tenancy, tenant);
}

int allotment_take(struct allotment *allotment, const struct tenancy *tenancy, enum term quota,
		   struct budget *budget, uint64_t amount, enum audience audience,
		   struct fault *fault)
{
	const struct holder *holder = &tenancy->holder;
	const char *reader = audience == AUDIENCE_OWN_TENANT ? holder->tenant : NULL;
	int r = budget ? charge_take_for(&allotment->node, budget, amount, holder, reader, fault)
		       : 0;

	if (r == 0)
		r = charge_take_for(&allotment->quota, &tenancy->tenant->quotas[quota], amount,
				    holder, reader, fault);
	if (r == 0 && descriptors_held[quota])
		r = charge_take_for(&allotment->descriptors,
				    &tenancy->tenant->quotas[QUOTA_DESCRIPTORS],
				    descriptors_held[quota], holder, reader, fault);
	if (r < 0)
		allotment_refund(allotment);
	return r;
}

static int overdraw(struct charge *charge, struct budget *budget, uint64_t amount,
		    const struct holder *holder)
{
	uint64_t limit = budget->limit;
	struct fault ignored;
	int r;

	budget->limit = UNLIMITED;
	r = charge_take_for(charge, budget, amount, holder, NULL, &ignored);
	budget->limit = limit;
	return r;
}

bool allotment_restore(struct allotment *allotment, const struct tenancy *tenancy, enum term quota,
		       struct budget *budget, uint64_t amount, struct archive archive)
{
	int r;

	if (archive_failed(archive))
		return false;
	r = budget ? overdraw(&allotment->node, budget, amount, &tenancy->holder) : 0;
	if (r == 0)
		r = overdraw(&allotment->quota, &tenancy->tenant->quotas[quota], amount,
			     &tenancy->holder);
	if (r == 0 && descriptors_held[quota])
		r = overdraw(&allotment->descriptors, &tenancy->tenant->quotas[QUOTA_DESCRIPTORS],
			     descriptors_held[quota], &tenancy->holder);
	return archive_check(archive, r, "keep a charge");
}

void allotment_refund(struct allotment *allotment)
{
	charge_refund(&allotment->node);
	charge_refund(&allotment->quota);
	charge_refund(&allotment->descriptors);
}

const struct budget *tenancy_quota(const struct tenancy *tenancy, enum term quota)
{
	return &tenancy->tenant->quotas[quota];
}

uint32_t tenancy_tenant_number(const struct tenancy *tenancy)
{
	return tenancy->tenant->number;
}

struct share_terms tenancy_terms(const struct tenancy *tenancy, uint32_t job_weight)
{
	return (struct share_terms){
		.tenant = tenancy->tenant->number,
		.tenant_weight = tenancy->tenant->weight,
		.job_weight = job_weight,
		.job = tenancy->job,
		.meter = &tenancy->tenant->meter,
	};
}

struct owner owner_of_tenancy(const struct tenancy *tenancy)
{
	struct owner owner = { .uid = tenancy->identity.uid };

	if (tenancy->tenant) {
		text_copy(owner.tenant, sizeof(owner.tenant), tenancy->tenant->name);
		text_copy(owner.job, sizeof(owner.job), tenancy->job);
	}
	return owner;
}

struct journal_entry tenancy_entry(const struct tenancy *tenancy, const char *kind)
{
	return (struct journal_entry){
		.kind = kind,
		.has_owner = true,
		.owner = owner_of_tenancy(tenancy),
		.pid = tenancy->identity.pid,
	};
}

void tenancy_record_failure(const struct tenancy *tenancy, struct daemon *daemon, const char *kind,
			    const struct fault *fault)
{
	struct journal_entry entry = tenancy_entry(tenancy, kind);

	entry.what = *fault;
	if (tenancy->tenant)
		journal_record(daemon, &entry);
}
