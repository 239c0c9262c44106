#include "model/builder/latent.h"

#include <math.h>

#include "base/numeric.h"
#include "model/builder/rope.h"

#define FUSED_MATRICES NAMES("self_attn.kv_b_proj", "attn_kv_b")
#define KEY_MATRICES NAMES("self_attn.embed_q.weight", "attn_k_b.weight")
#define VALUE_MATRICES NAMES("self_attn.unembed_out.weight", "attn_v_b.weight")

/* ---- Settings ---- */

/* GGUF has two pairs of head sizes, those of the cache and those that the model defines. Ollama's
 * files have them the other way round, and the oldest have only the latter. */
static void read_gguf_sizes(source *files, latent_attention *latent, uint32_t turned_size)
{
    uint32_t keys = source_count(files, NAMES(NULL, "attention.key_length"), 0, 1, MAX_KEY_SIZE);
    uint32_t values =
        source_count(files, NAMES(NULL, "attention.value_length"), 0, 1, MAX_KEY_SIZE);
    if (keys == latent->attend.key_size && values == latent->attend.value_size) {
        keys = source_count(files, NAMES(NULL, "attention.key_length_mla"), keys, 1, MAX_KEY_SIZE);
        values =
            source_count(files, NAMES(NULL, "attention.value_length_mla"), values, 1, MAX_KEY_SIZE);
    }
    if (keys <= turned_size)
        source_fail(files, BATON_ERROR_MODEL, "RoPE's %u elements leave none of a head of %u",
                    turned_size, keys);
    latent->unturned_size = keys > turned_size ? keys - turned_size : 1;
    latent->value_size = values;
}

static uint32_t read_turned_size(source *files)
{
    names key = NAMES("qk_rope_head_dim", "rope.dimension_count");
    uint32_t size = source_count(files, key, 0, 0, MAX_KEY_SIZE - MAX_HEAD_SIZE);
    if (size % 2 != 0)
        source_fail(files, BATON_ERROR_MODEL, "RoPE cannot pair up %u elements of a head", size);
    return size;
}

static attend_op shape_attention(builder *b, uint32_t turned_size)
{
    source *files = b->files;
    names rank = NAMES("kv_lora_rank", "attention.kv_lora_rank");
    attend_op attend = {.kv_heads = 1, .is_latent = true};
    attend.heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                                BUILDER_MAX_HEADS);
    attend.value_size = source_count(files, rank, 0, 1, MAX_HEAD_SIZE);
    if (attend.value_size % LATENT_BLOCK != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "%s is %u, and baton runs multiples of %d",
                    source_name(files, rank), attend.value_size, LATENT_BLOCK);
    attend.key_size = attend.value_size + turned_size;
    attend.query = builder_scratch(b, "latent query", attend.heads * attend.key_size);
    attend.key = builder_scratch(b, "latent", attend.key_size);
    attend.output = builder_scratch(b, "attended latent", attend.heads * attend.value_size);
    return attend;
}

latent_attention latent_read(const decoder *d)
{
    builder *b = d->builder;
    source *files = b->files;
    uint32_t turned_size = read_turned_size(files);
    latent_attention latent = {.attend = shape_attention(b, turned_size), .epsilon = d->epsilon};
    latent.query_rank =
        source_count(files, NAMES("q_lora_rank", "attention.q_lora_rank"), 0, 0, BUILDER_MAX_WIDTH);
    if (files->is_gguf) {
        read_gguf_sizes(files, &latent, turned_size);
    } else {
        latent.unturned_size =
            source_count(files, NAMES("qk_nope_head_dim", NULL), 0, 1, MAX_KEY_SIZE);
        latent.value_size = source_count(files, NAMES("v_head_dim", NULL), 0, 1, MAX_KEY_SIZE);
    }
    double gain = 1;
    if (turned_size > 0 && !files->failed)
        latent.attend.rope = rope_build_latent(b, turned_size, d->style.pairing, &gain);
    latent.attend.scale = (float)(gain / sqrt(latent.unturned_size + turned_size));
    return latent;
}

/* ---- Ops ---- */

static row_norm latent_norm(const decoder *d, const latent_attention *latent, names name,
                            uint32_t size)
{
    row_norm norm = decoder_norm(d, name, size);
    norm.epsilon = latent->epsilon;
    return norm;
}

static uint32_t turned_size_of(const latent_attention *latent)
{
    return latent->attend.key_size - latent->attend.value_size;
}

static value_id queries_of(builder *b, const latent_attention *latent)
{
    uint32_t size = latent->unturned_size + turned_size_of(latent);
    return builder_scratch(b, "query", latent->attend.heads * size);
}

project_op latent_emit_inputs(const decoder *d, const latent_attention *latent, row_norm norm)
{
    builder *b = d->builder;
    value_id input = d->input;
    value_id queries = queries_of(b, latent);
    project_op from = {.input = input, .norm = norm};
    project_op down = {.input = input, .norm = norm, .part_count = 2};
    if (latent->query_rank == 0) {
        down.parts[0] =
            decoder_projection(d, NAMES("self_attn.q_proj", "attn_q"), input, queries, false);
    } else {
        from.input = builder_scratch(b, "query latent", latent->query_rank);
        from.norm = latent_norm(d, latent, NAMES("self_attn.q_a_layernorm", "attn_q_a_norm"),
                                latent->query_rank);
        down.parts[0] = decoder_projection(d, NAMES("self_attn.q_a_proj", "attn_q_a"), input,
                                           from.input, d->style.qkv_bias);
    }
    down.parts[1] = decoder_projection(d, NAMES("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
                                       input, latent->attend.key, d->style.qkv_bias);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = down});
    if (latent->query_rank == 0)
        return from;
    project_op up = from;
    up.parts[up.part_count++] =
        decoder_projection(d, NAMES("self_attn.q_b_proj", "attn_q_b"), from.input, queries, false);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = up});
    return from;
}

/* One matrix gives each head's keys and then its values. Newer GGUF files and MLX's folders have
 * the two apart, and the first already transposed. */
static void read_head_matrices(builder *b, const latent_attention *latent, project_heads_op *keys,
                               project_heads_op *values)
{
    uint32_t heads = latent->attend.heads;
    uint32_t rank = latent->attend.value_size;
    if (b->files->is_gguf ? !builder_has(b, FUSED_MATRICES) : builder_has_tensor(b, KEY_MATRICES)) {
        keys->matrices =
            builder_stack(b, KEY_MATRICES, STACK_PLAIN, heads, rank, latent->unturned_size);
        values->matrices =
            builder_stack(b, VALUE_MATRICES, STACK_PLAIN, heads, latent->value_size, rank);
        return;
    }
    uint32_t rows = latent->unturned_size + latent->value_size;
    const weight *both =
        builder_deal(b, builder_matrix(b, FUSED_MATRICES, heads * rows, rank), heads);
    keys->matrices = builder_stack_transposes(
        b, builder_stack_rows(b, both, heads, 0, latent->unturned_size, 1), heads);
    values->matrices =
        builder_stack_rows(b, both, heads, latent->unturned_size, latent->value_size, 1);
}

void latent_emit_output(const decoder *d, const latent_attention *latent)
{
    builder *b = d->builder;
    attend_op attend = latent->attend;
    attend.key_norm = latent_norm(d, latent, NAMES("self_attn.kv_a_layernorm", "attn_kv_a_norm"),
                                  attend.value_size);
    project_heads_op keys = {.input = queries_of(b, latent),
                             .heads = attend.heads,
                             .kept = turned_size_of(latent),
                             .output = attend.query};
    project_heads_op values = {
        .input = attend.output,
        .heads = attend.heads,
        .output = builder_scratch(b, "attended", attend.heads * latent->value_size)};
    read_head_matrices(b, latent, &keys, &values);
    builder_emit(b, (op){.kind = OP_PROJECT_HEADS, .project_heads = keys});
    builder_emit(b, (op){.kind = OP_ATTEND, .attend = attend});
    builder_emit(b, (op){.kind = OP_PROJECT_HEADS, .project_heads = values});
    decoder_emit_projection(d, NAMES("self_attn.o_proj", "attn_output"), values.output, d->output,
                            d->style.output_bias);
}
