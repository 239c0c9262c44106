#include "model/builder/adapters.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"

#define MAX_MODULE_BYTES 192

static bool PRINTF_LIKE(4, 5)
    refuse(builder *b, const adapter_file *adapter, baton_status status, const char *format, ...)
{
    source *files = b->files;
    if (files->failed)
        return false;
    files->failed = true;
    char cause[sizeof files->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (adapter->is_gguf || !adapter->base)
        return error_set(files->error, status, "%s: %s", adapter->path, cause);
    return error_set(files->error, status, "%s: %s (it was trained on %.200s)", adapter->path,
                     cause, adapter->base);
}

/* ---- Attaching ---- */

static adapter_entry *entries_find(const builder *b, const adapter_file *adapter, names name,
                                   uint32_t *count)
{
    const char *stem = adapter->is_gguf ? name.gguf : name.folder;
    const char *prefix = adapter->is_gguf ? "" : b->folder_prefix;
    const char *layers = adapter->is_gguf ? b->layer_prefix.gguf : b->layer_prefix.folder;
    *count = 0;
    if (!stem || (b->in_layer && !layers))
        return NULL;
    char module[MAX_MODULE_BYTES];
    if (b->in_layer)
        snprintf(module, sizeof module, "%s%s.%u.%s", prefix, layers,
                 b->model->tower.layer_count - b->repeated_layers, stem);
    else
        snprintf(module, sizeof module, "%s%s", prefix, stem);
    char *ending = strrchr(module, '.');
    if (ending && strcmp(ending, ".weight") == 0)
        *ending = '\0';
    return adapter_find(adapter, module, count);
}

/* Gives a weight terms that no other view shares, so that they can be changed. */
static weight_terms *terms_own(builder *b, const weight *target)
{
    uint32_t count = b->model->tower.adapter_count;
    weight_terms *own = source_need(
        b->files, arena_alloc(&b->files->memory, 1, sizeof *own + count * sizeof *own->items));
    if (!own)
        return NULL;
    own->count = count;
    for (uint32_t id = 0; id < count; id++) {
        for (term_role role = 0; role < TERM_ROLES; role++)
            own->items[id][role] = weight_term(target, role, id);
    }
    weight *changed = (weight *)target; /* Every weight is the builder's own. */
    changed->terms = own;
    changed->term_rows = changed->term_columns = (index_stride){0, 1};
    return own;
}

/* Either may have been rounded or quantised, so a row may be off by a share of its length. */
static bool rows_agree(const weight *saved, const weight *own, float *scratch)
{
    bool is_coarse = type_traits_of(own->type)->block_values > 1;
    double share = is_coarse ? 0.5 : 0.01;
    float *other = scratch + own->columns;
    for (uint32_t row = 0; row < own->rows; row++) {
        weight_decode(saved, row, scratch);
        weight_decode(own, row, other);
        double squares = 0;
        double errors = 0;
        for (uint32_t i = 0; i < own->columns; i++) {
            squares += scratch[i] * scratch[i];
            errors += (scratch[i] - other[i]) * (scratch[i] - other[i]);
        }
        /* Rows of unused tokens are all but zero, and blocks round those to nothing. */
        if (!(errors <= share * share * squares + (is_coarse ? 1e-8 * own->columns : 1e-12)))
            return false;
    }
    return true;
}

static void copy_check(builder *b, adapter_entry *entry, const weight *own)
{
    const tensor *copy = entry->copy;
    if (entry->is_used || copy->shape[0] != own->columns || copy->shape[1] != own->rows ||
        copy->shape[2] * copy->shape[3] != 1)
        return;
    weight saved = {.data = copy->data,
                    .mapped = true,
                    .type = copy->type,
                    .rows = own->rows,
                    .columns = own->columns};
    float *scratch = source_need(b->files, calloc(2 * (size_t)own->columns, sizeof *scratch));
    entry->is_used = scratch && rows_agree(&saved, own, scratch);
    free(scratch);
    weight_forget_rows(&saved, 0, saved.rows);
    weight_forget_rows(own, 0, own->rows);
}

/* What an adapter's name stands for. */
typedef struct {
    const weight *target;
    uint32_t index; /* Of the target, among equal parts of what is named. */
    uint32_t parts;
    bool is_matrix_only;
} named_weight;

static bool term_fits(builder *b, const adapter_file *adapter, const adapter_entry *entry,
                      named_weight named)
{
    const low_rank *term = &entry->term;
    uint32_t rows = named.parts * named.target->rows;
    uint32_t columns = named.target->columns;
    return (term->up.rows == rows && term->down.columns == columns) ||
           refuse(b, adapter, BATON_ERROR_MODEL,
                  "is for another model: its %s is %u x %u, but this model's is %u x %u",
                  entry->module, term->up.rows, term->down.columns, rows, columns);
}

static void attach(builder *b, names name, named_weight named)
{
    const weight *target = named.target;
    weight_terms *own = NULL;
    for (uint32_t id = 0; target && !b->files->failed && id < b->model->tower.adapter_count; id++) {
        const adapter_file *adapter = &b->model->adapters[id];
        uint32_t count;
        adapter_entry *entries = entries_find(b, adapter, name, &count);
        for (uint32_t i = 0; i < count; i++) {
            adapter_entry *entry = &entries[i];
            if (entry->copy)
                copy_check(b, entry, target);
            if (entry->copy || (named.is_matrix_only && entry->role != TERM_OF_MATRIX))
                continue;
            own = own ? own : terms_own(b, target);
            if (!own || !term_fits(b, adapter, entry, named))
                return;
            low_rank *term = &own->items[id][entry->role];
            *term = entry->term;
            term->up = weight_rows(&term->up, named.index * target->rows, target->rows, 1);
        }
    }
}

const weight *builder_adapt(builder *b, names name, const weight *target)
{
    attach(b, name, (named_weight){target, .parts = 1});
    return target;
}

void builder_adapt_part(builder *b, names fused, uint32_t index, uint32_t parts,
                        const weight *target)
{
    attach(b, fused, (named_weight){target, .index = index, .parts = parts});
}

void builder_adapt_tied(builder *b, names name, const weight *table)
{
    attach(b, name, (named_weight){table, .parts = 1, .is_matrix_only = true});
}

/* ---- Between the formats ---- */

/* Where an index of the GGUF order is in the folder's. */
static size_t index_before(gguf_reorder move, size_t index)
{
    if (index < move.first)
        return index;
    size_t within = (index - move.first) % ((size_t)move.outer * move.inner * move.run);
    size_t place = within / move.run;
    return index - within + (place % move.outer * move.inner + place / move.outer) * move.run +
           within % move.run;
}

static void factor_reorder(builder *b, weight *factor, gguf_reorder move)
{
    size_t size = type_bytes(factor->type, 1);
    uint8_t *moved = source_need(
        b->files, arena_alloc(&b->files->memory, (size_t)factor->rows * factor->columns, size));
    if (!moved)
        return;
    for (size_t row = 0; row < factor->rows; row++) {
        size_t from = move.of_columns ? row : index_before(move, row);
        for (size_t column = 0; column < factor->columns; column++) {
            uint8_t spare[sizeof(float)];
            size_t at = move.of_columns ? index_before(move, column) : column;
            memcpy(moved + (row * factor->columns + column) * size,
                   weight_read(factor, from, at, 1, spare), size);
        }
    }
    factor->data = moved;
    factor->mapped = false;
    factor->row_stride = factor->column_stride = 0;
}

void builder_reorder_terms(builder *b, const weight *target, gguf_reorder move)
{
    if (!target || !target->terms || b->files->failed)
        return;
    size_t length = move.of_columns ? target->columns : target->rows;
    size_t block = (size_t)move.outer * move.inner * move.run;
    if (block == 0 || move.first > length || (length - move.first) % block != 0) {
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is not whole heads", target->name);
        return;
    }
    if (!b->files->is_gguf) /* The way back is the same move, with the two sizes exchanged. */
        move = (gguf_reorder){move.of_columns, move.first, move.inner, move.outer, move.run};
    weight_terms *own = terms_own(b, target);
    for (uint32_t id = 0; own && id < own->count; id++) {
        low_rank *term = &own->items[id][TERM_OF_MATRIX];
        if (low_rank_size(term) > 0 && b->model->adapters[id].is_gguf != b->files->is_gguf)
            factor_reorder(b, move.of_columns ? &term->down : &term->up, move);
    }
}

/* ---- Into a matrix's basis ---- */

/* A basis keeps angles, so a row of the factor changes to it just as an input does. */
static void factor_rebase(builder *b, weight *factor, const input_basis *basis)
{
    size_t width = factor->columns;
    float *rows = source_need(
        b->files, arena_alloc(&b->files->memory, (factor->rows + 1) * width, sizeof *rows));
    if (!rows)
        return;
    float *spare = rows + factor->rows * width;
    for (size_t row = 0; row < factor->rows; row++) {
        weight_decode(factor, row, spare);
        basis_apply(basis, spare, rows + row * width, width);
    }
    *factor = (weight){
        factor->name,  rows, false, TYPE_F32, TYPE_F32, factor->rows, .columns = factor->columns,
        .basis = basis};
}

void builder_rebase_terms(builder *b, const weight *target)
{
    weight_terms *own = target->terms ? terms_own(b, target) : NULL;
    for (uint32_t id = 0; own && id < own->count; id++) {
        weight *down = &own->items[id][TERM_OF_MATRIX].down;
        if (down->rows > 0 && !down->basis)
            factor_rebase(b, down, target->basis);
    }
}

/* ---- Checking ---- */

static bool stride_fits(index_stride stride, uint32_t count, uint32_t whole)
{
    return stride.first + (uint64_t)(count - 1) * stride.step < whole;
}

static void terms_note(builder *b, const weight *item, term_role role, bool applies)
{
    for (uint32_t id = 0; id < weight_adapter_count(item); id++) {
        const low_rank *term = &item->terms->items[id][role];
        if (low_rank_size(term) == 0)
            continue;
        const adapter_file *adapter = &b->model->adapters[id];
        adapter_entry *entry = &adapter->entries[term->origin];
        entry->is_used = true;
        if (!stride_fits(item->term_rows, item->rows, term->up.rows) ||
            !stride_fits(item->term_columns, item->columns, term->down.columns) ||
            !(applies || entry->is_zero))
            refuse(b, adapter, BATON_ERROR_UNSUPPORTED,
                   "adapts %s, which baton cannot; merge the adapter into its model",
                   entry->module);
    }
}

static void ops_note(builder *b, op_list list)
{
    for (uint32_t number = 0; number < list.count; number++) {
        const op *item = &list.ops[number];
        weight_use uses[OP_MAX_WEIGHTS];
        uint32_t count = op_list_weights(item, uses);
        for (const weight_use *use = uses; use < uses + count; use++) {
            bool applies =
                op_declaration_of(item->kind)->applies_adapters && use->role != ROLE_FLOATS;
            for (uint32_t i = 0; i < use->count; i++)
                terms_note(b, &use->items[i],
                           use->role == ROLE_TABLE ? TERM_OF_TABLE : TERM_OF_MATRIX, applies);
        }
    }
}

/* An embedder gives no logits. */
static bool is_left_out(const builder *b, const adapter_entry *entry)
{
    const char *key = adapter_key(entry->module);
    return b->model->purpose == BATON_PURPOSE_EMBED &&
           (strcmp(key, "lm_head") == 0 || strcmp(key, "output") == 0);
}

/* Training on text leaves zeros in the terms of parts that we do not run, such as a vision tower's.
 */
static void entries_check(builder *b, const adapter_file *adapter)
{
    bool adds = false;
    for (uint32_t i = 0; i < adapter->entry_count; i++) {
        const adapter_entry *entry = &adapter->entries[i];
        adds |= !entry->copy && (entry->is_used || is_left_out(b, entry));
        if (entry->is_used || entry->is_zero || is_left_out(b, entry))
            continue;
        if (entry->copy)
            refuse(b, adapter, BATON_ERROR_UNSUPPORTED,
                   "replaces the model's %s with its tensor %s; merge the adapter into its model",
                   entry->module, entry->copy->name);
        else
            refuse(b, adapter, BATON_ERROR_UNSUPPORTED,
                   "adapts %s, and this %s model has no such matrix that baton can adapt",
                   entry->module, b->model->family);
    }
    if (!adds)
        refuse(b, adapter, BATON_ERROR_MODEL, "adapts nothing that this model has");
}

bool builder_check_adapters(builder *b)
{
    const tower *built = &b->model->tower;
    if (b->files->failed || built->adapter_count == 0)
        return !b->files->failed;
    ops_note(b, built->input);
    for (uint32_t i = 0; i < built->layer_count; i++) {
        ops_note(b, built->layers[i].ops);
        ops_note(b, built->layers[i].guess_ops);
    }
    ops_note(b, built->head);
    for (uint32_t id = 0; id < built->adapter_count; id++)
        entries_check(b, &b->model->adapters[id]);
    return !b->files->failed;
}
