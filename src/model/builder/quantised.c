#include "model/builder/quantised.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"

#define MAX_NAME_BYTES 256

static size_t index_of(const builder *b, const tensor *found)
{
    return (size_t)(found - b->files->tensors->items);
}

/* The one whose name has another ending, from the last dot on. */
static const tensor *find_beside(const builder *b, const char *name, const char *ending)
{
    const char *dot = strrchr(name, '.');
    char full[MAX_NAME_BYTES];
    snprintf(full, sizeof full, "%.*s%s", (int)(dot ? dot - name : 0), name, ending);
    return tensor_set_find(b->files->tensors, full);
}

/* AutoGPTQ saves one for every matrix, whether or not the model has biases. */
static void ignore_empty_bias(builder *b, const char *name)
{
    const tensor *bias = find_beside(b, name, ".bias");
    size_t bytes = bias ? type_bytes(bias->type, tensor_values(bias)) : 0;
    while (bytes > 0 && ((const uint8_t *)bias->data)[bytes - 1] == 0)
        bytes--;
    if (bias && bytes == 0)
        b->ignored[index_of(b, bias)] = true;
}

weight *quantised_use_stored(builder *b, const stored_matrix *found, uint32_t rows,
                             uint32_t columns)
{
    stored_matrix *stored =
        source_need(b->files, arena_alloc(&b->files->memory, 1, sizeof *stored));
    if (!stored)
        return NULL;
    *stored = *found;
    baton_error fault;
    if (!stored_matrix_measure(stored, rows, columns, &fault)) {
        source_fail(b->files, fault.status, "%s", fault.message);
        return NULL;
    }
    for (stored_part part = 0; part < STORED_PARTS; part++) {
        if (stored->parts[part])
            b->ignored[index_of(b, stored->parts[part])] = true;
    }
    const tensor *codes = stored->parts[STORED_CODES];
    ignore_empty_bias(b, codes->name);
    b->has_stored = true;
    weight *used = &b->weights[index_of(b, codes)];
    *used = (weight){.name = codes->name,
                     .mapped = true,
                     .type = stored->type,
                     .run_type = stored->type,
                     .rows = rows,
                     .columns = columns,
                     .stored = stored,
                     .row_step = 1};
    return used;
}

static const tensor *find_scales(const builder *b, const weight *matrix)
{
    if (!b->files->is_gguf)
        return matrix->stored ? matrix->stored->parts[STORED_FACTOR] : NULL;
    const tensor *found = find_beside(b, matrix->name, ".scale");
    return found && !b->weights[index_of(b, found)].name ? found : NULL;
}

static float read_divisor(builder *b, const stored_matrix *stored)
{
    const tensor *found = stored ? stored->parts[STORED_DIVISOR] : NULL;
    float divisor = 1;
    if (found && found->type == TYPE_F32 && tensor_values(found) == 1)
        memcpy(&divisor, found->data, sizeof divisor);
    else if (found)
        divisor = 0;
    if (found && !isnormal(divisor))
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is not one F32 to divide by",
                    found->name);
    return b->files->failed ? 1 : divisor;
}

void quantised_apply_scales(builder *b, weight *members, uint32_t count)
{
    const tensor *scales = members ? find_scales(b, members) : NULL;
    if (!scales)
        return;
    const type_traits *traits = type_traits_of(scales->type);
    bool is_shared = tensor_values(scales) == 1;
    if (!traits || !traits->decode || (!is_shared && tensor_values(scales) != count)) {
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s is not one float for each matrix of %s",
                    scales->name, members->name);
        return;
    }
    bool divides = members->stored && members->stored->storage->factor_divides;
    float divisor = read_divisor(b, members->stored);
    for (uint32_t i = 0; i < count; i++) {
        float scale;
        traits->decode((const uint8_t *)scales->data + type_bytes(scales->type, is_shared ? 0 : i),
                       &scale, 1);
        members[i].scale = divides ? 1 / scale : scale / divisor;
        if (!isnormal(members[i].scale) && !b->files->gguf.zeros)
            source_fail(b->files, BATON_ERROR_MODEL, "tensor %s holds %g, which is no scale",
                        scales->name, scale);
    }
    b->ignored[index_of(b, scales)] = true;
}

bool quantised_is_unneeded(const builder *b, const char *name)
{
    static const char *const patterns[] = {"*[._]input_scale",      "*.input_global_scale",
                                           "*.input_zero_point",    "*[._]activation_scale",
                                           "*attn*.[qkv]_scale",    "*attn.kv_scale",
                                           "*.[kv]_proj.[kv]_scale"};
    for (size_t i = 0; (b->files->is_gguf || b->has_stored) && i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    }
    return false;
}
