/* The indexer of sparse attention. A family emits the products that fill its queries and the rest,
 * then an OP_COMPRESS and an OP_SELECT with states of their own, and gives the selection to its
 * OP_ATTEND. */
#pragma once

#include "model/builder/builder.h"

/* What a family's folders call the settings. */
typedef struct {
    const char *heads;
    const char *size;
    const char *budget;
    bool counts_groups; /* The budget is a number of groups, and not of positions. */
} indexer_names;

/* With its sizes and all its values, but unweighted, and with no norm. `rotation` may be NULL. */
select_op indexer_read(builder *b, indexer_names keys, uint32_t ratio, const rope *rotation);
