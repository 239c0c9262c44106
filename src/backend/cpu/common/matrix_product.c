#include "backend/cpu/common/matrix_product.h"

#include "backend/cpu/common/expert_cache.h"
#include "backend/cpu/common/repack.h"
#include "base/numeric.h"

enum {
    SUM_FLOATS = 2 * BAND_TOKENS * PANEL_MAX_ROWS,
    FEWEST_GROUPS = 2, /* For each thread, so that they can even out their work. */
    LONGEST_STRETCH = 32,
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

static bool is_in_place(const matrix_product *product)
{
    return !product->matrix->bytes && !product->matrix->streamed;
}

size_t product_private_bytes(const matrix_product *product)
{
    size_t packed_bytes = is_in_place(product) ? product->matrix->panel_bytes : 0;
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

/* Several streams pay while memory is what a product waits for. With more tokens they only crowd
 * the first cache. */
panel_grouping grouping_choose(const matrix_product *product, uint32_t tokens, size_t own_panels)
{
    uint32_t width = is_in_place(product) || tokens > 4 ? 1 : tokens > 1 ? 2 : GROUP_MAX_PANELS;
    while (width > 1 && own_panels < (size_t)FEWEST_GROUPS * width)
        width /= 2;
    return (panel_grouping){width, (uint32_t)MAX(1, MIN(own_panels / width, LONGEST_STRETCH))};
}

panel_numbers grouping_find(panel_grouping grouping, uint32_t first, uint32_t panels,
                            uint32_t index)
{
    uint32_t slab = grouping.width * grouping.length;
    uint32_t start = index / grouping.length * slab;
    uint32_t size = MIN(panels - start, slab);
    uint32_t length = grouping_count(grouping, size);
    uint32_t place = index % grouping.length;
    return (panel_numbers){first + start + place, length, (uint32_t)divide_up(size - place, length),
                           first + start + (place + 1 < length ? place + 1 : size)};
}

/* A matrix that was left in place is packed into the worker's scratch, after the sums. */
static panel_group find_panels(const workspace *space, const matrix_product *product, size_t member,
                               panel_numbers group, uint32_t worker)
{
    const loaded_weight *matrix = product->matrix;
    size_t bytes = matrix->panel_bytes;
    if (matrix->bytes) {
        const uint8_t *start = matrix->bytes + member * product->panels * bytes;
        return (panel_group){start + group.first * bytes, group.step * bytes, group.count,
                             start + group.next * bytes};
    }
    if (matrix->streamed)
        return expert_cache_panels(matrix->streamed, (uint32_t)member, group, worker);
    uint32_t width = space->kernels->panel_rows;
    uint8_t *packed = (uint8_t *)(workspace_private(space, worker) + SUM_FLOATS);
    panel_pack(space->kernels, matrix->source + member, group.first * width, packed);
    return (panel_group){packed, 0, 1, packed};
}

void product_multiply(const workspace *space, const matrix_product *product,
                      const uint8_t *prepared, band part, panel_numbers group, uint32_t worker,
                      float *sums)
{
    size_t width = space->kernels->panel_rows;
    panel_group panels = find_panels(space, product, part.member, group, worker);
    product->kernel->multiply(&panels, product->columns,
                              prepared + part.first * product->token_bytes, part.tokens, sums);
    scale_floats(sums, product->matrix->source[part.member].scale,
                 group.count * part.tokens * width);
    for (size_t i = 0; product->bias && i < group.count; i++) {
        const float *bias = product->bias + (size_t)part.member * product->rows +
                            (group.first + i * group.step) * width;
        for (size_t token = 0; token < part.tokens; token++)
            add_floats(sums + (i * part.tokens + token) * width, bias, width);
    }
}
