#include "model/builder/builder.h"

#include <assert.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/numeric.h"
#include "base/os/file_map.h"
#include "model/builder/adapters.h"
#include "model/builder/quantised.h"

#define MAX_NAME_BYTES 128

/* Older checkpoints save this buffer, and transformers computes it afresh. */
#define DERIVED_TENSORS "*.rotary_emb.inv_freq"

static void *allocate(builder *b, size_t count, size_t item_size)
{
    return source_need(b->files, arena_alloc(&b->files->memory, count, item_size));
}

/* MLX has a convolution's one input channel last. */
static bool is_mlx_filter(const tensor *item)
{
    return item->dimension_count == 3 && item->shape[0] == 1 && item->shape[1] > 1;
}

/* MLX adds the one to a delta net model's gains as it converts, and itself tells by the filters. */
static bool has_whole_gains(const source *files)
{
    for (size_t i = 0; i < files->tensors->count; i++) {
        const tensor *item = &files->tensors->items[i];
        if (is_mlx_filter(item) && strstr(item->name, ".linear_attn.conv1d."))
            return true;
    }
    return files->is_gguf;
}

bool builder_start(builder *b, source *files, model *target, baton_quant quant)
{
    *b = (builder){.files = files,
                   .model = target,
                   .folder_prefix = "",
                   .layer_prefix = {"model.layers", "blk"}};
    b->quant = files->is_gguf ? BATON_QUANT_NONE : quant;
    b->has_whole_gains = has_whole_gains(files);
    b->weights = allocate(b, files->tensors->count, sizeof *b->weights);
    b->ignored = allocate(b, files->tensors->count, sizeof *b->ignored);
    b->layers = allocate(b, BUILDER_MAX_LAYERS, sizeof *b->layers);
    target->tower.layers = b->layers;
    return !files->failed;
}

bool builder_finish(builder *b)
{
    const tensor_set *tensors = b->files->tensors;
    uint64_t values_by_type[TYPE_LIMIT] = {0};
    tensor_type commonest = TYPE_F32;
    for (size_t i = 0; i < tensors->count; i++) {
        const weight *used = &b->weights[i];
        const char *name = tensors->items[i].name;
        if (!used->name && !b->ignored[i] && fnmatch(DERIVED_TENSORS, name, 0) != 0 &&
            !quantised_is_unneeded(b, name))
            return source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                               "the model has a tensor %s, which baton's %s does not use", name,
                               b->model->family);
        uint64_t values = (uint64_t)used->rows * used->columns;
        values_by_type[used->run_type] += values;
        if (values_by_type[used->run_type] > values_by_type[commonest])
            commonest = used->run_type;
        b->model->parameters += values;
        b->model->quantised_on_load |= used->run_type != used->type;
    }
    b->model->weight_type = type_name(commonest);
    return !b->files->failed;
}

activation builder_activation(builder *b, names key, const char *fallback)
{
    static const struct {
        const char *name;
        activation_kind kind;
    } known[] = {
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"gelu", ACTIVATION_GELU},           {"gelu_new", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"relu", ACTIVATION_RELU},           {"relu2", ACTIVATION_RELU_SQUARED},
    };
    const char *name = source_string(b->files, key, fallback);
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name) == 0)
            return (activation){.kind = known[i].kind};
    }
    source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                "%s is %.40s, and baton runs silu, relu, relu2 and the gelus",
                source_name(b->files, key), name);
    return (activation){.kind = ACTIVATION_NONE};
}

static double read_limit(builder *b, names key, double fallback)
{
    json_object *value = source_setting(b->files, key);
    if (!value)
        return fallback;
    if (json_object_is_type(value, json_type_array))
        value = json_object_array_get_idx(value, b->model->tower.layer_count);
    if (!number_in_range(value, (number_range){0, 1e9, false}))
        source_fail(b->files, BATON_ERROR_MODEL, "%s has no limit for layer %u",
                    source_name(b->files, key), b->model->tower.layer_count);
    return b->files->failed ? 0 : json_object_get_double(value);
}

activation builder_clamped_silu(builder *b)
{
    double limit = read_limit(b, NAMES("swiglu_limit", "swiglu_clamp_exp"), 0);
    if (builder_activation(b, NAMES("hidden_act", NULL), "silu").kind != ACTIVATION_SILU)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "hidden_act is not silu, the only one that baton runs in this family");
    if (read_limit(b, NAMES(NULL, "swiglu_clamp_shexp"), limit) != limit)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "swiglu_clamp_shexp differs from swiglu_clamp_exp, and baton runs one limit");
    return (activation){limit > 0 ? ACTIVATION_CLAMPED_SILU : ACTIVATION_SILU, (float)limit};
}

/* ---- Weights ---- */

/* False if this format has no such name. */
static bool spell(const builder *b, names name, const char *suffix, char full[MAX_NAME_BYTES])
{
    const char *stem = source_name(b->files, name);
    const char *prefix = b->files->is_gguf ? "" : b->folder_prefix;
    if (stem && b->in_layer)
        snprintf(full, MAX_NAME_BYTES, "%s%s.%u.%s%s", prefix,
                 source_name(b->files, b->layer_prefix),
                 b->model->tower.layer_count - b->repeated_layers, stem, suffix);
    else if (stem)
        snprintf(full, MAX_NAME_BYTES, "%s%s%s", prefix, stem, suffix);
    return stem;
}

static const tensor *find(builder *b, names name, const char *suffix, bool required)
{
    char full[MAX_NAME_BYTES];
    if (!spell(b, name, suffix, full))
        return NULL;
    const tensor *found = tensor_set_find(b->files->tensors, full);
    if (!found && required)
        source_fail(b->files, BATON_ERROR_MODEL, "the model has no tensor %s", full);
    return found;
}

static size_t index_of(const builder *b, const tensor *found)
{
    return (size_t)(found - b->files->tensors->items);
}

static bool has_shape(const tensor *found, uint32_t rows, uint32_t columns)
{
    return found->shape[is_mlx_filter(found) && columns > 1] == columns &&
           tensor_values(found) == (uint64_t)rows * columns;
}

static bool check_shape(builder *b, const tensor *found, uint32_t rows, uint32_t columns)
{
    if (has_shape(found, rows, columns))
        return true;
    buffer shape = {0};
    for (size_t i = MAX(found->dimension_count, 2); i-- > 0;)
        buffer_printf(&shape, "%" PRIu64 "%s", found->shape[i], i ? " x " : "");
    source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is %s, but the settings call for %u x %u",
                found->name, buffer_string(&shape), rows, columns);
    buffer_free(&shape);
    return false;
}

static bool check_numbers(builder *b, const tensor *found)
{
    if (found->type == TYPE_F8_E4M3 && b->files->quant_method)
        return source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is F8_E4M3, and has no scales",
                           found->name);
    return type_traits_of(found->type) ||
           source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                       "tensor %s is %s, and baton runs integers only beside the scales of a "
                       "quantisation that it knows",
                       found->name, type_name(found->type));
}

static tensor_type choose_run_type(tensor_type type, uint32_t columns, baton_quant quant)
{
    tensor_type wanted = quant == BATON_QUANT_Q4_0 ? TYPE_Q4_0 : TYPE_Q8_0;
    bool fits = columns % type_traits_of(wanted)->block_values == 0;
    return quant != BATON_QUANT_NONE && fits ? wanted : type;
}

static weight *use_numbers(builder *b, const tensor *found, uint32_t rows, uint32_t columns,
                           baton_quant quant)
{
    if (!check_shape(b, found, rows, columns))
        return NULL;
    weight *used = &b->weights[index_of(b, found)];
    *used = (weight){.name = found->name,
                     .data = found->data,
                     .mapped = true,
                     .type = found->type,
                     .run_type = choose_run_type(found->type, columns, quant),
                     .rows = rows,
                     .columns = columns};
    return used;
}

static weight *use(builder *b, const tensor *found, uint32_t rows, uint32_t columns,
                   baton_quant quant)
{
    return found && check_numbers(b, found) ? use_numbers(b, found, rows, columns, quant) : NULL;
}

static bool find_stored(const builder *b, names name, const char *ending, stored_matrix *found)
{
    char full[MAX_NAME_BYTES];
    return !b->files->is_gguf && spell(b, name, ending, full) &&
           stored_matrix_find(found, b->files->tensors, b->files->quant_method, full);
}

/* Without its scale. */
static weight *use_matrix(builder *b, names name, const char *ending, uint32_t rows,
                          uint32_t columns, baton_quant quant)
{
    stored_matrix stored;
    if (!find_stored(b, name, ending, &stored))
        return use(b, find(b, name, ending, true), rows, columns, quant);
    weight *used = quantised_use_stored(b, &stored, rows, columns);
    /* These floats have been quantised once, and coarse rounding would add to that. */
    if (used && used->type == TYPE_F32 && quant != BATON_QUANT_NONE)
        used->run_type = choose_run_type(used->type, columns, BATON_QUANT_Q8_0);
    return used;
}

static const weight *use_scaled(builder *b, names name, uint32_t rows, uint32_t columns,
                                baton_quant quant)
{
    weight *used = use_matrix(b, name, ".weight", rows, columns, quant);
    quantised_apply_scales(b, used, 1);
    return builder_adapt(b, name, used);
}

bool builder_has(builder *b, names name)
{
    return find(b, name, ".weight", false) || find_stored(b, name, ".weight", &(stored_matrix){0});
}

const weight *builder_vector(builder *b, names name, uint32_t size)
{
    return use(b, find(b, name, ".weight", true), 1, size, BATON_QUANT_NONE);
}

const weight *builder_matrix(builder *b, names name, uint32_t rows, uint32_t columns)
{
    return use_scaled(b, name, rows, columns, b->quant);
}

const weight *builder_bias(builder *b, names name, uint32_t size, bool configured)
{
    if (!configured && !b->files->is_gguf)
        return NULL;
    return use(b, find(b, name, ".bias", !b->files->is_gguf), 1, size, BATON_QUANT_NONE);
}

const weight *builder_token_matrix(builder *b, names name, uint32_t columns)
{
    stored_matrix stored;
    const tensor *found = find(b, name, ".weight", false);
    uint64_t rows = find_stored(b, name, ".weight", &stored) ? stored_matrix_rows(&stored)
                    : found                                  ? found->shape[1]
                                                             : 0;
    return use_scaled(b, name, (uint32_t)MAX(1, MIN(rows, BUILDER_MAX_WIDTH)), columns,
                      b->quant == BATON_QUANT_Q4_0 ? BATON_QUANT_Q8_0 : b->quant);
}

const weight *builder_table(builder *b, names name, uint32_t columns, bool has_scale)
{
    const tensor *found = find(b, name, ".weight", true);
    uint32_t rows = found ? (uint32_t)MAX(1, MIN(found->shape[1], UINT32_MAX)) : 0;
    bool is_scaled_fp8 = found && found->type == TYPE_F8_E4M3 && has_scale;
    return (is_scaled_fp8 ? use_numbers : use)(b, found, rows, columns, BATON_QUANT_NONE);
}

bool builder_integers(builder *b, names name, uint32_t rows, uint32_t columns, int64_t *values)
{
    const tensor *found = find(b, name, "", true);
    if (!found || !check_shape(b, found, rows, columns))
        return false;
    if (found->type != TYPE_I32 && found->type != TYPE_I64)
        return source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is %s, and must be I32 or I64",
                           found->name, type_name(found->type));
    for (size_t i = 0; i < (size_t)rows * columns; i++) {
        int32_t narrow;
        if (found->type == TYPE_I64) {
            memcpy(&values[i], (const uint8_t *)found->data + i * sizeof *values, sizeof *values);
        } else {
            memcpy(&narrow, (const uint8_t *)found->data + i * sizeof narrow, sizeof narrow);
            values[i] = narrow;
        }
    }
    b->ignored[index_of(b, found)] = true;
    return true;
}

bool builder_constants(builder *b, names name, float *values, uint32_t count)
{
    const tensor *found = find(b, name, ".weight", true);
    if (!found || !check_numbers(b, found) || !check_shape(b, found, 1, count))
        return false;
    type_decode(found->type, found->data, values, count);
    b->ignored[index_of(b, found)] = true;
    return true;
}

static bool is_absent_or_copy(builder *b, names name, const weight *original)
{
    const tensor *found = find(b, name, ".weight", false);
    if (!found)
        return !builder_has(b, name);
    if (original->stored || found->type != original->type ||
        !has_shape(found, original->rows, original->columns))
        return false;
    size_t bytes = type_bytes(found->type, (size_t)original->rows * original->columns);
    if (memcmp(found->data, original->data, bytes) != 0)
        return false;
    file_map_forget(found->data, bytes);
    b->ignored[index_of(b, found)] = true;
    return true;
}

bool builder_adds_nothing(builder *b, names name, const weight *original)
{
    bool is_tied = is_absent_or_copy(b, name, original);
    if (is_tied)
        builder_adapt_tied(b, name, original);
    return is_tied;
}

const weight *builder_tensor(builder *b, names name, uint32_t rows, uint32_t columns)
{
    return builder_adapt(b, name, use(b, find(b, name, "", true), rows, columns, BATON_QUANT_NONE));
}

const weight *builder_router(builder *b, names name, uint32_t rows, uint32_t columns)
{
    weight *used = use_matrix(b, name, "", rows, columns, BATON_QUANT_NONE);
    if (used && used->stored)
        quantised_apply_scales(b, used, 1);
    return builder_adapt(b, name, used);
}

bool builder_has_tensor(builder *b, names name)
{
    return find(b, name, "", false) || find_stored(b, name, "", &(stored_matrix){0});
}

const weight *builder_convolution(builder *b, names name, uint32_t rows, uint32_t channels,
                                  uint32_t taps)
{
    const tensor *found = find(b, name, ".weight", true);
    if (found && (found->shape[1] != channels || found->shape[2] != rows)) {
        source_fail(b->files, BATON_ERROR_MODEL,
                    "tensor %s is not the %u x %u x %u of the settings", found->name, rows,
                    channels, taps);
        return NULL;
    }
    weight *used = use(b, found, rows * channels, taps, BATON_QUANT_NONE);
    if (used) {
        used->rows = rows;
        used->columns = channels * taps;
    }
    return used;
}

const tensor *builder_peek(builder *b, names name)
{
    return find(b, name, "", false);
}

static weight transpose(const builder *b, weight stored, uint32_t rows, uint32_t columns)
{
    assert(!b->files->is_gguf);
    stored.rows = rows;
    stored.columns = columns;
    stored.row_stride = type_bytes(stored.type, 1);
    stored.column_stride = type_bytes(stored.type, rows);
    stored.run_type = choose_run_type(stored.type, columns, b->quant);
    return stored;
}

const weight *builder_transposed(builder *b, names name, uint32_t rows, uint32_t columns)
{
    uint32_t stored_rows = columns;
    uint32_t stored_columns = rows;
    weight *used = use(b, find(b, name, ".weight", true), stored_rows, stored_columns, b->quant);
    if (used)
        *used = transpose(b, *used, rows, columns);
    return builder_adapt(b, name, used);
}

const weight *builder_stack(builder *b, names name, stack_layout layout, uint32_t count,
                            uint32_t rows, uint32_t columns)
{
    uint32_t stored_rows = layout == STACK_TRANSPOSED ? columns : rows;
    uint32_t all_rows;
    if (__builtin_mul_overflow(count, stored_rows, &all_rows))
        source_fail(b->files, BATON_ERROR_MODEL, "%u matrices of %u rows are too many", count,
                    rows);
    weight *whole = layout == STACK_TRANSPOSED
                        ? use(b, find(b, name, "", true), all_rows, rows, b->quant)
                        : use_matrix(b, name, "", all_rows, columns, b->quant);
    weight *members = whole && !b->files->failed ? allocate(b, count, sizeof *members) : NULL;
    for (uint32_t i = 0; members && i < count; i++) {
        weight member = weight_rows(whole, i * stored_rows, stored_rows, 1);
        members[i] = layout == STACK_TRANSPOSED ? transpose(b, member, rows, columns) : member;
    }
    if (members)
        whole->run_type = members->run_type;
    quantised_apply_scales(b, members, count);
    return members;
}

const weight *builder_gain_from_zero(builder *b, names name, uint32_t size)
{
    weight *used = use(b, find(b, name, ".weight", true), 1, size, BATON_QUANT_NONE);
    if (used && !b->has_whole_gains)
        used->offset = 1;
    return used;
}

void builder_ignore(builder *b, const char *pattern)
{
    for (size_t i = 0; i < b->files->tensors->count; i++)
        b->ignored[i] |= fnmatch(pattern, b->files->tensors->items[i].name, 0) == 0;
}

void builder_ignore_outside(builder *b, const char *prefix)
{
    for (size_t i = 0; i < b->files->tensors->count; i++)
        b->ignored[i] |= strncmp(b->files->tensors->items[i].name, prefix, strlen(prefix)) != 0;
}

void builder_skip(builder *b, names name)
{
    const tensor *found[] = {find(b, name, ".weight", false), find(b, name, ".bias", false)};
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        if (found[i])
            b->ignored[index_of(b, found[i])] = true;
    }
}

/* ---- The tower ---- */

value_id builder_value(builder *b, uint32_t width)
{
    tower *built = &b->model->tower;
    if (built->value_count == TOWER_MAX_VALUES) {
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "its layers have too many different widths");
        return VALUE_STREAM;
    }
    built->value_widths[built->value_count] = width;
    return built->value_count++;
}

value_id builder_scratch(builder *b, const char *role, uint32_t width)
{
    const tower *built = &b->model->tower;
    for (value_id value = 0; value < built->value_count; value++) {
        const char *known = b->scratch_roles[value];
        if (known && strcmp(known, role) == 0 && built->value_widths[value] == width)
            return value;
    }
    value_id made = builder_value(b, width);
    b->scratch_roles[made] = role;
    return made;
}

void builder_emit(builder *b, op next)
{
    assert(b->op_count < BUILDER_MAX_OPS);
    b->ops[b->op_count++] = next;
}

const op *builder_last_op(const builder *b)
{
    assert(b->op_count > 0);
    return &b->ops[b->op_count - 1];
}

op_list builder_take_ops(builder *b)
{
    op *ops = allocate(b, b->op_count, sizeof *ops);
    op_list list = {ops, b->op_count};
    if (ops)
        memcpy(ops, b->ops, list.count * sizeof *ops);
    b->op_count = 0;
    return list;
}

void builder_begin_layer(builder *b)
{
    assert(b->op_count == 0 && b->model->tower.layer_count < BUILDER_MAX_LAYERS);
    b->in_layer = true;
}

static uint32_t find_group(tower *built, state_group state)
{
    for (uint32_t i = 0; i < built->group_count; i++)
        if (built->groups[i].kind == state.kind && built->groups[i].window == state.window)
            return i;
    assert(built->group_count < TOWER_MAX_GROUPS);
    built->groups[built->group_count] = state;
    return built->group_count++;
}

void builder_end_layer(builder *b, state_group kv)
{
    tower *built = &b->model->tower;
    layer ended = {.ops = builder_take_ops(b), .may_end_stage = true};
    bool has_kv = false;
    bool has_entries = false;
    bool is_recurrent = false;
    for (uint32_t i = 0; ended.ops.ops && i < ended.ops.count; i++) {
        op_state state = op_state_of(&ended.ops.ops[i], built->value_widths);
        has_kv |= state.kv.heads > 0;
        has_entries |= state.entries.size > 0;
        is_recurrent |= state.floats > 0;
    }
    if (has_entries)
        find_group(built, (state_group){STATE_PAGED, 0});
    if (is_recurrent)
        ended.group = find_group(built, (state_group){STATE_RECURRENT, 0});
    if (has_kv || !is_recurrent)
        ended.group = find_group(built, kv);
    b->layers[built->layer_count++] = ended;
    b->in_layer = false;
}

void builder_mark_repeat(builder *b, uint32_t distance)
{
    b->layers[b->model->tower.layer_count - 1].repeats = distance;
    b->repeated_layers++;
}
