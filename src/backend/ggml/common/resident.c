#include "backend/ggml/common/resident.h"

#include "base/numeric.h"

struct ggml_context *context_open(size_t tensors, size_t more_bytes)
{
    return ggml_init((struct ggml_init_params){
        .mem_size = (tensors + 1) * ggml_tensor_overhead() + more_bytes, .no_alloc = true});
}

node *bytes_from(struct ggml_context *context, const node *first, size_t count)
{
    node *bytes = ggml_new_tensor_1d(context, GGML_TYPE_I8, (int64_t)count);
    return ggml_backend_tensor_alloc(first->buffer, bytes, first->data) == GGML_STATUS_SUCCESS
               ? bytes
               : NULL;
}

bool resident_open(resident_set *set, ggml_backend_buffer_type_t type, size_t most_tensors)
{
    *set = (resident_set){.type = type, .context = context_open(most_tensors, 0)};
    return set->context;
}

void resident_close(resident_set *set)
{
    ggml_backend_buffer_free(set->memory);
    ggml_free(set->context);
}

node *resident_declare(resident_set *set, enum ggml_type type, size_t columns, size_t rows,
                       size_t planes)
{
    /* A graph's allocator leaves alone any tensor that has an address. */
    static _Alignas(256) char nowhere;
    node *declared =
        ggml_new_tensor_3d(set->context, type, (int64_t)columns, (int64_t)rows, (int64_t)planes);
    set->bytes += round_up(ggml_backend_buft_get_alloc_size(set->type, declared),
                           ggml_backend_buft_get_alignment(set->type));
    declared->data = &nowhere;
    return declared;
}

bool resident_allocate(resident_set *set)
{
    if (set->bytes == 0)
        return true;
    for (node *item = ggml_get_first_tensor(set->context); item;
         item = ggml_get_next_tensor(set->context, item))
        item->data = NULL;
    set->memory = ggml_backend_alloc_ctx_tensors_from_buft(set->context, set->type);
    return set->memory;
}
