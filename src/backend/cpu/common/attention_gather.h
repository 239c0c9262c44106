/* A row that attends to a selection, or to entries, has what it sees copied into pages of the
 * worker's own, a segment at a time. Attention then goes over those as over a short sequence.
 * Entries come first, and end where a segment does, since they are of another type. */
#pragma once

#include "backend/cpu/common/workspace.h"

bool row_gathers(const attend_op *attend, const step_row *place);
/* Where what the row sees lies in that sequence. */
position_range gathered_range(const attend_op *attend, const state_group *group,
                              const step_row *place);
/* The room for a segment's pages; 0 if no row of the op gathers. */
size_t gathered_bytes(const workspace *space, const attend_op *attend);

typedef struct {
    const workspace *space;
    const attend_op *op;
    uint32_t row;
    size_t offset; /* Of the KV head's part in a page of the layer's group. */
    uint8_t *room;
} gathering;

/* Gives the job, which has the layout that the op reads, that segment's pages. */
void segment_gather(const gathering *call, uint32_t segment, segment_job *job);
