#include "backend/cpu/matrix_product.h"

#include "base/numeric.h"

enum {
    SUM_FLOATS = 2 * BAND_TOKENS * PANEL_MAX_ROWS
};

factor factor_load(const workspace *space, const weight *matrix, const weight *bias)
{
    const product_kernel *kernel = &space->kernels->products[matrix->run_type];
    size_t chunk_bytes = kernel->chunk_bytes();
    return (factor){.matrix = weight_set_matrix(&space->weights, matrix),
                    .bias = weight_set_vector(&space->weights, bias),
                    .kernel = kernel,
                    .rows = matrix->rows,
                    .columns = matrix->columns,
                    .panels = (uint32_t)divide_up(matrix->rows, space->kernels->panel_rows),
                    .chunk_bytes = chunk_bytes,
                    .token_bytes = divide_up(matrix->columns, CHUNK_VALUES) * chunk_bytes};
}

size_t factor_private_bytes(const factor *user)
{
    size_t packed_bytes = user->matrix->bytes ? 0 : user->matrix->panel_bytes;
    return MAX(user->columns * sizeof(float), SUM_FLOATS * sizeof(float) + packed_bytes);
}

uint32_t band_size(uint32_t tokens)
{
    return (uint32_t)round_up(divide_up(tokens, divide_up(tokens, BAND_TOKENS)), BAND_STEP);
}

static size_t chunk_offset(const factor *user, band part, uint32_t token, size_t column)
{
    return part.first * user->token_bytes +
           (column / CHUNK_VALUES * part.tokens + token - part.first) * user->chunk_bytes;
}

void factor_prepare(const factor *user, uint8_t *prepared, band part, uint32_t token,
                    const float *values)
{
    for (uint32_t at = 0; at < user->columns; at += CHUNK_VALUES)
        user->kernel->prepare(values + at, MIN(user->columns - at, CHUNK_VALUES),
                              prepared + chunk_offset(user, part, token, at));
}

void factor_repeat(const factor *user, uint8_t *prepared, band from, uint32_t token, band to,
                   uint32_t place)
{
    for (uint32_t at = 0; at < user->columns; at += CHUNK_VALUES)
        memcpy(prepared + chunk_offset(user, to, place, at),
               prepared + chunk_offset(user, from, token, at), user->chunk_bytes);
}

/* A matrix that was left in place is packed into the worker's scratch, after the sums. */
static const uint8_t *find_panel(const workspace *space, const factor *user, size_t member,
                                 size_t panel, uint32_t worker)
{
    const loaded_weight *matrix = user->matrix;
    if (matrix->bytes)
        return matrix->bytes + (member * user->panels + panel) * matrix->panel_bytes;
    uint32_t width = space->kernels->panel_rows;
    uint8_t *packed = (uint8_t *)(workspace_private(space, worker) + SUM_FLOATS);
    panel_pack(matrix->source + member, (uint32_t)panel * width, width, packed);
    return packed;
}

void factor_multiply(const workspace *space, const factor *user, const uint8_t *prepared, band part,
                     size_t panel, uint32_t worker, float *sums)
{
    size_t width = space->kernels->panel_rows;
    user->kernel->multiply(find_panel(space, user, part.member, panel, worker), user->columns,
                           prepared + part.first * user->token_bytes, part.tokens, sums);
    size_t first_bias = (size_t)part.member * user->rows + panel * width;
    for (size_t token = 0; user->bias && token < part.tokens; token++)
        add_floats(sums + token * width, user->bias + first_bias, width);
}
