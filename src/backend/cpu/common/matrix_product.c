#include "backend/cpu/common/matrix_product.h"

#include "base/numeric.h"

enum {
    SUM_FLOATS = 2 * BAND_TOKENS * PANEL_MAX_ROWS
};

matrix_product product_load(const workspace *space, const weight *matrix, const weight *bias)
{
    const product_kernel *kernel = &space->kernels->products[matrix->run_type];
    size_t chunk_bytes = kernel->chunk_bytes();
    return (matrix_product){.matrix = weight_set_matrix(&space->weights, matrix),
                            .bias = weight_set_vector(&space->weights, bias),
                            .kernel = kernel,
                            .rows = matrix->rows,
                            .columns = matrix->columns,
                            .panels = (uint32_t)divide_up(matrix->rows, space->kernels->panel_rows),
                            .chunk_bytes = chunk_bytes,
                            .token_bytes = divide_up(matrix->columns, CHUNK_VALUES) * chunk_bytes};
}

size_t product_private_bytes(const matrix_product *product)
{
    size_t packed_bytes = product->matrix->bytes ? 0 : product->matrix->panel_bytes;
    return MAX(product->columns * sizeof(float), SUM_FLOATS * sizeof(float) + packed_bytes);
}

uint32_t band_size(uint32_t tokens)
{
    return (uint32_t)round_up(divide_up(tokens, divide_up(tokens, BAND_TOKENS)), BAND_STEP);
}

static size_t chunk_offset(const matrix_product *product, band part, uint32_t token, size_t column)
{
    return part.first * product->token_bytes +
           (column / CHUNK_VALUES * part.tokens + token - part.first) * product->chunk_bytes;
}

void product_prepare(const matrix_product *product, uint8_t *prepared, band part, uint32_t token,
                     const float *values)
{
    for (uint32_t at = 0; at < product->columns; at += CHUNK_VALUES)
        product->kernel->prepare(values + at, MIN(product->columns - at, CHUNK_VALUES),
                                 prepared + chunk_offset(product, part, token, at));
}

void product_repeat(const matrix_product *product, uint8_t *prepared, band from, uint32_t token,
                    band to, uint32_t place)
{
    for (uint32_t at = 0; at < product->columns; at += CHUNK_VALUES)
        memcpy(prepared + chunk_offset(product, to, place, at),
               prepared + chunk_offset(product, from, token, at), product->chunk_bytes);
}

/* A matrix that was left in place is packed into the worker's scratch, after the sums. */
static const uint8_t *find_panel(const workspace *space, const matrix_product *product,
                                 size_t member, size_t panel, uint32_t worker)
{
    const loaded_weight *matrix = product->matrix;
    if (matrix->bytes)
        return matrix->bytes + (member * product->panels + panel) * matrix->panel_bytes;
    uint32_t width = space->kernels->panel_rows;
    uint8_t *packed = (uint8_t *)(workspace_private(space, worker) + SUM_FLOATS);
    panel_pack(matrix->source + member, (uint32_t)panel * width, width, packed);
    return packed;
}

void product_multiply(const workspace *space, const matrix_product *product,
                      const uint8_t *prepared, band part, size_t panel, uint32_t worker,
                      float *sums)
{
    size_t width = space->kernels->panel_rows;
    product->kernel->multiply(find_panel(space, product, part.member, panel, worker),
                              product->columns, prepared + part.first * product->token_bytes,
                              part.tokens, sums);
    size_t first_bias = (size_t)part.member * product->rows + panel * width;
    for (size_t token = 0; product->bias && token < part.tokens; token++)
        add_floats(sums + token * width, product->bias + first_bias, width);
}
