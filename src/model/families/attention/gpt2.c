/* GPT-2: learned positions, LayerNorm, biases throughout, and a feed-forward block with no gate. */
#include <math.h>

#include "model/builder/decoder.h"
#include "model/families/family.h"

#define TABLE NAMES("wte", "token_embd")

typedef struct {
    builder *builder;
    uint32_t width;
    float epsilon;
    activation activation;
    attend_op attend;
    value_id hidden;
} gpt2;

static row_norm read_norm(const gpt2 *self, names name)
{
    row_norm norm = {.kind = NORM_LAYER, .epsilon = self->epsilon};
    norm.gain = builder_vector(self->builder, name, self->width);
    norm.bias = builder_bias(self->builder, name, self->width, true);
    return norm;
}

/* One matrix gives all of the op's parts. A folder stores it with a row for each input. */
static void emit_product(const gpt2 *self, names name, project_op product)
{
    builder *b = self->builder;
    const uint32_t *widths = b->model->tower.value_widths;
    uint32_t rows = 0;
    for (uint32_t i = 0; i < product.part_count; i++)
        rows += widths[product.parts[i].output];
    const weight *matrix = (b->files->is_gguf ? builder_matrix : builder_transposed)(
        b, name, rows, widths[product.input]);
    builder_share_out(b, matrix, builder_bias(b, name, rows, true), &product);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = product});
}

static void emit_residual(const gpt2 *self, names name, value_id input)
{
    projection back = {.output = VALUE_STREAM, .accumulate = true};
    emit_product(self, name, (project_op){.input = input, .part_count = 1, .parts = {back}});
}

static void emit_layer(const gpt2 *self, uint32_t index)
{
    builder *b = self->builder;
    attend_op attend = self->attend;
    if (source_flag(b->files, NAMES("scale_attn_by_inverse_layer_idx", NULL), false))
        attend.scale /= (float)(index + 1);
    project_op qkv = {
        .norm = read_norm(self, NAMES("ln_1", "attn_norm")),
        .part_count = 3,
        .parts = {{.output = attend.query}, {.output = attend.key}, {.output = attend.value}}};
    emit_product(self, NAMES("attn.c_attn", "attn_qkv"), qkv);
    builder_emit(b, (op){.kind = OP_ATTEND, .attend = attend});
    emit_residual(self, NAMES("attn.c_proj", "attn_output"), attend.output);

    project_op up = {.norm = read_norm(self, NAMES("ln_2", "ffn_norm")),
                     .part_count = 1,
                     .parts = {{.output = self->hidden, .activation = self->activation}}};
    emit_product(self, NAMES("mlp.c_fc", "ffn_up"), up);
    emit_residual(self, NAMES("mlp.c_proj", "ffn_down"), self->hidden);
}

static void read_settings(gpt2 *self)
{
    builder *b = self->builder;
    source *files = b->files;
    decoder_check_class(files);
    source_expect(files, NAMES("is_causal", "attention.causal"), true, "bidirectional attention");
    b->model->trained_context =
        source_count(files, NAMES("n_positions", "context_length"), 1024, 2, BUILDER_MAX_CONTEXT);
    uint32_t width =
        source_count(files, NAMES("n_embd", "embedding_length"), 768, 1, BUILDER_MAX_WIDTH);
    uint32_t heads =
        source_count(files, NAMES("n_head", "attention.head_count"), 12, 1, BUILDER_MAX_HEADS);
    heads = source_count(files, NAMES("num_attention_heads", NULL), heads, 1, BUILDER_MAX_HEADS);
    if (width % heads != 0 || width / heads > MAX_HEAD_SIZE)
        source_fail(files, BATON_ERROR_MODEL,
                    "a width of %u cannot be cut into %u heads of at most %u", width, heads,
                    MAX_HEAD_SIZE);
    self->width = width;
    self->epsilon = (float)source_number(
        files, NAMES("layer_norm_epsilon", "attention.layer_norm_epsilon"), 1e-5, 1e-30, 1);
    self->activation = builder_activation(b, NAMES("activation_function", NULL), "gelu_new");
    bool scales = source_flag(files, NAMES("scale_attn_weights", NULL), true);
    self->attend = (attend_op){.heads = heads,
                               .kv_heads = heads,
                               .key_size = width / heads,
                               .value_size = width / heads,
                               .scale = scales ? (float)sqrt((double)heads / width) : 1};
    builder_value(b, width);
    self->attend.query = builder_value(b, width);
    self->attend.key = builder_value(b, width);
    self->attend.value = builder_value(b, width);
    self->attend.output = builder_value(b, width);
    self->hidden = builder_value(b, source_count(files, NAMES("n_inner", "feed_forward_length"),
                                                 4 * width, 1, BUILDER_MAX_WIDTH));
}

static void emit_input(const gpt2 *self, const weight *table)
{
    builder *b = self->builder;
    embed_op position = {.table = builder_tensor(b, NAMES("wpe.weight", "position_embd.weight"),
                                                 b->model->trained_context, self->width),
                         .index = EMBED_POSITION,
                         .accumulate = true};
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = table}});
    builder_emit(b, (op){.kind = OP_EMBED, .embed = position});
    b->model->tower.input = builder_take_ops(b);
}

static void emit_head(const gpt2 *self, const weight *table)
{
    builder *b = self->builder;
    tower *built = &b->model->tower;
    built->result = builder_value(b, table->rows);
    decoder ends = {.builder = b, .head_prefix = "", .table = table};
    projection logits = {.matrix = decoder_head_matrix(&ends), .output = built->result};
    project_op head = {
        .norm = read_norm(self, NAMES("ln_f", "output_norm")), .part_count = 1, .parts = {logits}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = head});
    built->head = builder_take_ops(b);
}

static void build_gpt2(builder *b)
{
    gpt2 self = {.builder = b};
    read_settings(&self);
    b->layer_prefix = NAMES("h", "blk");
    if (!builder_has(b, TABLE))
        b->folder_prefix = "transformer.";
    /* Older checkpoints save the causal mask. */
    builder_ignore(b, "*.attn.bias");
    builder_ignore(b, "*.attn.masked_bias");
    const weight *table = builder_token_matrix(b, TABLE, self.width);
    if (!table)
        return;
    emit_input(&self, table);
    uint32_t layers =
        source_count(b->files, NAMES("n_layer", "block_count"), 12, 1, BUILDER_MAX_LAYERS);
    for (uint32_t i = 0; i < layers; i++) {
        builder_begin_layer(b);
        emit_layer(&self, i);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    emit_head(&self, table);
}

const family gpt2_family = {
    .name = "gpt2",
    .architecture = {"gpt2", "gpt2"},
    .config_defaults = "{\"tie_word_embeddings\": true}",
    .build = build_gpt2,
};
