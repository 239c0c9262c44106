#include "exec/pipeline/gpu_claims.h"

#include "base/numeric.h"
#include "exec/pipeline/internal.h"

/* `count` if there is none. */
static uint32_t claim_find(const gpu_claims *self, const device_facts *device)
{
    uint32_t at = 0;
    while (at < self->count && strcmp(self->items[at].device, device->name) != 0)
        at++;
    return at;
}

void gpu_claims_add(gpu_claims *self, const device_facts *device, uint64_t bytes)
{
    uint32_t at = claim_find(self, device);
    if (at == MAX_DEVICES)
        return;
    self->count = MAX(self->count, at + 1);
    memcpy(self->items[at].device, device->name, DEVICE_NAME_BYTES);
    self->items[at].bytes += bytes + device_margin_bytes(device);
}

uint64_t gpu_claims_room(const gpu_claims *self, const device_facts *device)
{
    uint32_t at = claim_find(self, device);
    uint64_t usable = device_usable_bytes(device);
    return usable - MIN(usable, at < self->count ? self->items[at].bytes : 0);
}

static const device_facts *facts_of(const cluster *self, const host *entry)
{
    return &self->hosts.gpus.devices[entry->stock_index];
}

void cluster_claim_gpus(cluster *self, const backend_options *whole, gpu_claims *claims)
{
    cluster_fit(self, whole);
    for (uint32_t i = 0; i < self->layout.count; i++) {
        const baton_stage *place = &self->layout.stages[i];
        const host *entry = self->members[i];
        if (entry->offloads)
            gpu_claims_add(claims, facts_of(self, entry),
                           place->weight_bytes + place->kv_bytes + gpus_work_bytes(self, entry));
    }
}

void cluster_leave_room(cluster *self, const gpu_claims *claims)
{
    host_list *hosts = &self->hosts;
    for (host *entry = hosts->hosts + 1; entry < hosts->hosts + hosts->count; entry++)
        entry->facts.memory_bytes = gpu_claims_room(claims, facts_of(self, entry));
}

const device_facts *cluster_roomiest_gpu(const cluster *self, const gpu_claims *claims)
{
    const gpu_query *gpus = &self->hosts.gpus;
    const device_facts *best = facts_of(self, &self->hosts.hosts[1]);
    uint32_t taken[MAX_DEVICES];
    uint32_t count;
    device_choice_apply(&self->hosts.question.choice, gpus->devices, gpus->count, taken, &count,
                        NULL);
    for (uint32_t i = 0; i < count; i++) {
        const device_facts *device = &gpus->devices[taken[i]];
        best = gpu_claims_room(claims, device) > gpu_claims_room(claims, best) ? device : best;
    }
    return best;
}

const char *cluster_cpu_reason(const cluster *self)
{
    for (uint32_t i = 0; i < self->layout.count; i++) {
        if (self->layout.stages[i].reason[0])
            return self->layout.stages[i].reason;
        if (self->layout.stages[i].cpu_expert_bytes > 0)
            return "the GPU cannot take all its experts";
    }
    return NULL;
}

void cluster_make_auxiliary(cluster *self, const char *name)
{
    self->auxiliary = name;
}
