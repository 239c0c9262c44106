#include "exec/placement/rank_placement.h"

#include <math.h>
#include <stdlib.h>

#include "backend/cost.h"
#include "base/units.h"

#define SHARE_STEPS 65536
#define SHRINKINGS 24
#define LEAST_SHRINKING 0.03

uint32_t placement_ranks(const placement *self, uint32_t first)
{
    uint32_t end = first + 1;
    while (end < self->count && self->stages[end].rank > 0)
        end++;
    return end - first;
}

rank_shares placement_shares(const placement *self, uint32_t first)
{
    rank_shares result = {.count = placement_ranks(self, first)};
    for (uint32_t rank = 0; rank < result.count; rank++)
        result.shares[rank] = (uint32_t)ceil(self->stages[first + rank].share * SHARE_STEPS);
    return result;
}

bool placement_shard(const placement *self, const backend_options *whole, uint32_t entry,
                     tower_shard *shard, baton_error *error)
{
    const baton_stage *place = &self->stages[entry];
    backend_options range = *whole;
    range.first_layer = place->first_layer;
    range.end_layer = place->end_layer;
    range.head = entry == place->rank ? HEAD_APART : HEAD_ELSEWHERE;
    rank_shares shares = placement_shares(self, entry - place->rank);
    return shard_make(shard, &range, &shares, place->rank, error);
}

/* ---- One stage's shares ---- */

/* If it `streams`, with all the experts left in their files that can be. */
static bool bytes_measure(placement *self, const backend_options *whole, uint32_t entry,
                          bool streams, baton_error *error)
{
    baton_stage *place = &self->stages[entry];
    tower_shard shard;
    bool made = placement_shard(self, whole, entry, &shard, error);
    tower_cost cost = made ? tower_measure(&shard.shape) : (tower_cost){0};
    place->streamed_bytes =
        streams ? (uint64_t)fmax(cost.weight_bytes - cost_least_bytes(cost), 0) : 0;
    place->weight_bytes = (uint64_t)cost.weight_bytes - place->streamed_bytes;
    place->kv_bytes = 0;
    for (pool_kind pool = 0; made && pool < POOL_COUNT; pool++)
        place->kv_bytes += (uint64_t)limits_pages(self->pools, pool) *
                           tower_page_bytes(&shard.shape, place->first_layer, place->end_layer,
                                            pool, whole->key_type, whole->value_type);
    shard_free(&shard);
    return made;
}

static double bytes_needed(const baton_stage *place, const backend_options *whole, double kv_share)
{
    return (whole->weights_in_place ? 0 : (double)place->weight_bytes) +
           kv_share * (double)place->kv_bytes + STAGE_WORKING_BYTES;
}

static void shares_normalise(baton_stage *ranks, uint32_t count)
{
    double total = 0;
    for (uint32_t rank = 0; rank < count; rank++)
        total += ranks[rank].share;
    for (uint32_t rank = 0; rank < count; rank++)
        ranks[rank].share /= total;
}

/* `*crowded` gets a rank that has no room for that part of the pool, or NULL. Heads and rows go in
 * whole numbers and some state is copied, so the bytes are measured and not derived. */
static bool shares_fit(placement *self, const backend_options *whole, uint32_t first,
                       double kv_share, bool streams, const baton_stage **crowded,
                       baton_error *error)
{
    baton_stage *ranks = self->stages + first;
    uint32_t count = placement_ranks(self, first);
    for (uint32_t rank = 0; rank < count; rank++)
        ranks[rank].share = placement_speed(self, first + rank);
    for (uint32_t round = 0;; round++) {
        shares_normalise(ranks, count);
        *crowded = NULL;
        for (uint32_t rank = 0; rank < count; rank++) {
            if (!bytes_measure(self, whole, first + rank, streams, error))
                return false;
            if (bytes_needed(&ranks[rank], whole, kv_share) > (double)ranks[rank].memory_bytes)
                *crowded = &ranks[rank];
        }
        if (!*crowded || round == SHRINKINGS)
            return true;
        for (baton_stage *place = ranks; place < ranks + count; place++) {
            double room = fmax((double)place->memory_bytes - STAGE_WORKING_BYTES, 1) /
                          fmax(bytes_needed(place, whole, kv_share) - STAGE_WORKING_BYTES, 1);
            place->share *= room < 1 ? fmax(fmin(room, 1 - LEAST_SHRINKING), 0.5) : 1;
        }
    }
}

/* Takes back as many experts as fit each rank's memory, and its part of the stage's. */
static void experts_keep(baton_stage *ranks, uint32_t count, const baton_stage *stage,
                         const backend_options *whole)
{
    double total = 0;
    for (const baton_stage *place = ranks; place < ranks + count; place++)
        total += (double)(place->weight_bytes + place->streamed_bytes + place->kv_bytes);
    for (baton_stage *place = ranks; place < ranks + count; place++) {
        double least = (double)(place->weight_bytes + place->kv_bytes);
        double room = STREAMING_SHARE * (double)place->memory_bytes - bytes_needed(place, whole, 1);
        double allowed = (double)(stage->weight_bytes + stage->kv_bytes) *
                         (least + (double)place->streamed_bytes) / total;
        uint64_t kept = (uint64_t)fmax(fmin(room, allowed - least), 0);
        kept = MIN(kept, place->streamed_bytes);
        place->weight_bytes += kept;
        place->streamed_bytes -= kept;
    }
}

/* `stage` is how it was placed as one host. */
static bool shares_choose(placement *self, const backend_options *whole, uint32_t first,
                          const baton_stage *stage, baton_error *error)
{
    const baton_stage *crowded = NULL;
    double least = placement_least_kv_share(self);
    /* It gives up a part of the pool first, and then experts. */
    for (int trial = stage->streamed_bytes > 0 ? 2 : 0; trial < 4; trial++) {
        bool streams = trial >= 2 && !whole->weights_in_place;
        if (!shares_fit(self, whole, first, trial % 2 ? least : 1, streams, &crowded, error))
            return false;
        if (crowded)
            continue;
        self->crowded |= trial % 2;
        experts_keep(self->stages + first, placement_ranks(self, first), stage, whole);
        return true;
    }
    return error_set(error, BATON_ERROR_MEMORY,
                     "the model does not fit: rank %u on %s needs at least %s, and has %s free",
                     crowded->rank, crowded->host,
                     format_bytes((uint64_t)bytes_needed(crowded, whole, least)).text,
                     format_bytes(crowded->memory_bytes).text);
}

/* ---- The whole ---- */

static void ranks_join(const placement *self, placement *joined)
{
    joined->pools = self->pools;
    for (uint32_t i = 0; i < self->count; i++) {
        const baton_stage *place = &self->stages[i];
        joined->count += place->rank == 0;
        joined->joined_ranks = MAX(joined->joined_ranks, place->rank + 1);
        baton_stage *stage = &joined->stages[joined->count - 1];
        stage->speed += placement_speed(self, i);
        stage->memory_bytes +=
            place->memory_bytes - MIN(place->memory_bytes, place->rank ? STAGE_WORKING_BYTES : 0);
    }
}

bool placement_make_ranked(placement *self, const backend_options *whole, const char *ranges,
                           baton_error *error)
{
    placement *joined = calloc(1, sizeof *joined);
    if (!joined)
        return error_no_memory(error);
    ranks_join(self, joined);
    bool has_ranks = joined->count < self->count;
    bool ok = placement_make(has_ranks ? joined : self, whole, ranges, error);
    if (ok && has_ranks) {
        self->shared_logits = 0;
        self->crowded = false;
        for (uint32_t i = 0, stages = 0; i < self->count; i++) {
            baton_stage *place = &self->stages[i];
            stages += place->rank == 0;
            place->state = BATON_STAGE_PLACED;
            place->first_layer = joined->stages[stages - 1].first_layer;
            place->end_layer = joined->stages[stages - 1].end_layer;
        }
        const baton_stage *stage = joined->stages;
        for (uint32_t first = 0; ok && first < self->count; first += placement_ranks(self, first))
            ok = shares_choose(self, whole, first, stage++, error);
    }
    free(joined);
    return ok;
}
