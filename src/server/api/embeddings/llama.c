/* llama-server's /embedding. An input's `embedding` is a list: of one vector, or of each token's.
 */
#include <math.h>

#include "base/json_writer.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/embeddings/vectors.h"

static bool write_items(const embed_batch *batch, buffer *out)
{
    json_open_array(out, NULL);
    for (size_t index = 0, first = 0; index < batch->params.input_count; index++) {
        size_t count = vectors_of_input(batch, index);
        json_open_object(out, NULL);
        json_write_integer(out, "index", (int64_t)index);
        vectors_write(batch, first, count, PLAIN_FLOATS, "embedding", out);
        batch_write_cut(batch, index, out);
        json_close_object(out);
        first += count;
    }
    json_close_array(out);
    return true;
}

bool llama_embedding(exchange *call)
{
    const embedding_defaults *flags = &call->options->embedding;
    embed_batch *batch = batch_start(
        call, (batch_defaults){flags->cuts, isnan(flags->norm) ? NORM_EUCLIDEAN : flags->norm});
    field input = field_member(&call->body, "input");
    return batch &&
           batch_read_inputs(batch, input.value ? input : field_member(&call->body, "content"),
                             BATON_MAX_INPUTS) &&
           batch_answer(batch, write_items);
}
