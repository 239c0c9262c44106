#include "model/builder/indexer.h"

select_op indexer_read(builder *b, indexer_names keys, uint32_t ratio, const rope *rotation)
{
    source *files = b->files;
    names budget_key = NAMES(keys.budget, "attention.indexer.top_k");
    if (ratio == 0 || PAGE_TOKENS % ratio != 0) {
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its indexer pools %u positions, and baton runs only divisors of %d", ratio,
                    PAGE_TOKENS);
        ratio = 1;
    }
    select_op select = {.rope = rotation, .output = {.ratio = ratio}};
    select.heads = source_count(files, NAMES(keys.heads, "attention.indexer.head_count"), 0, 1,
                                BUILDER_MAX_HEADS);
    select.size =
        source_count(files, NAMES(keys.size, "attention.indexer.key_length"), 0, 2, MAX_HEAD_SIZE);
    if (select.size % 2 != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "its indexer's heads have the odd size %u",
                    select.size);
    if (rotation && 2 * rotation->pairs > select.size)
        source_fail(files, BATON_ERROR_MODEL, "its RoPE is wider than its indexer's heads of %u",
                    select.size);
    uint32_t unit = keys.counts_groups ? 1 : ratio;
    uint32_t budget = source_count(files, budget_key, 0, unit, unit * MAX_SELECTED);
    if (budget % unit != 0)
        source_fail(files, BATON_ERROR_MODEL, "%s is %u, which is no whole number of groups of %u",
                    source_name(files, budget_key), budget, ratio);
    select.output.chosen = budget / unit;
    select.output.value = builder_scratch(b, "selection", select.output.chosen);
    select.query = builder_scratch(b, "index query", select.heads * select.size);
    select.key = builder_scratch(b, "index entry", select.size);
    select.weights = builder_scratch(b, "index weights", select.heads);
    return select;
}
