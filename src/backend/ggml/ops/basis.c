#include <math.h>

#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/versions.h"
#include "compute/parts/hadamard.h"

static void write_order(const batch *work, const graph_input *input, void *bytes)
{
    (void)work;
    const weight *order = input->subject;
    for (uint32_t i = 0; i < order->columns; i++)
        ((int32_t *)bytes)[i] = (int32_t)basis_floats(order)[i];
}

static void write_hadamard(const void *subject, uint32_t size, float *values)
{
    (void)subject;
    for (uint32_t i = 0; i < size * size; i++)
        values[i] = (float)hadamard_sign(i / size, i % size) / sqrtf((float)size);
}

static node *transposed(translation *self, node *x)
{
    return ggml_cont(self->context, ggml_transpose(self->context, x));
}

/* Seen as a matrix with rows of `size`, each block is rotated along them, and transposed. */
static node *blocks_rotate(translation *self, node *x, uint32_t block, uint32_t size)
{
    int64_t count = ggml_nelements(x);
    node *matrix = weights_constant(self->weights, write_hadamard, NULL, size, size, size);
    x = ggml_reshape_2d(self->context, x, size, count / size);
    x = with_float_sums(ggml_mul_mat(self->context, matrix, x));
    return transposed(self, ggml_reshape_3d(self->context, x, size, block / size, count / block));
}

/* Hadamard's matrix is the Kronecker product of two of about its root, which are far less work. */
static void translate(translation *self, const op *current)
{
    const input_basis *basis = &current->basis.basis;
    node *x = normalised(self, current->basis.norm, self->values[current->basis.input]);
    int64_t width = x->ne[0];
    if (basis->order) {
        graph_input order = {write_order, .subject = basis->order};
        x = ggml_get_rows(self->context, transposed(self, x),
                          input_of(self, order, GGML_TYPE_I32, (size_t)width, 1));
        x = transposed(self, x);
    }
    if (basis->signs)
        x = ggml_mul(self->context, x, weights_floats(self->weights, basis->signs));
    if (basis->block > 1) {
        uint32_t first = 1U << (__builtin_ctz(basis->block) + 1) / 2;
        x = blocks_rotate(self, view_settle(self, x), basis->block, first);
        x = blocks_rotate(self, x, basis->block, basis->block / first);
        x = ggml_reshape_2d(self->context, x, width, ggml_nelements(x) / width);
    }
    self->values[current->basis.output] = x;
}

const op_translator basis_translator = {.translate = translate};
