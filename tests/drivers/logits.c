/* Opens a model and runs one sequence through a backend, with no engine in between.
 *
 *     logits [--lora ADAPTER]... MODEL DEVICE auto|none|q8_0|q4_0 [TEMPLATE] < token ids as int32
 *
 * A DEVICE of "ranks" is three of the CPU, with unequal shares.
 * Writes a line of JSON that describes the model, then a row of float32 logits for each token.
 * With MEMORY_LIMIT in the environment, it streams experts, and logs how many bytes it read.
 * A failure is "STATUS: message" on standard error, and exit status 2. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "base/json_writer.h"
#include "base/numeric.h"
#include "model/model.h"
#include "support/rank_threads.h"

enum {
    CHUNK_ROWS = 37, /* So that chunks start and end inside pages. */
    MAX_TOKENS = 8192,
    EXIT_REFUSED = 2, /* Sanitizers exit with 1. */
};

static void describe_weight(buffer *out, const weight *item)
{
    if (item)
        json_write_string(out, item->name, type_name(item->run_type));
}

static void describe_projections(buffer *out, op_list list)
{
    for (const op *next = list.ops; next < list.ops + list.count; next++) {
        if (next->kind != OP_PROJECT)
            continue;
        describe_weight(out, next->project.norm.gain);
        for (uint32_t i = 0; i < next->project.part_count; i++)
            describe_weight(out, next->project.parts[i].matrix);
    }
}

static void describe_tower(buffer *out, const tower *built)
{
    json_write_integer(out, "logits", built->value_widths[built->result]);
    json_write_bool(out, "tied",
                    built->input.ops->embed.table == built->head.ops->project.parts->matrix);
    json_open_array(out, "windows");
    for (uint32_t i = 0; i < built->layer_count; i++)
        json_write_integer(out, NULL, built->groups[built->layers[i].group].window);
    json_close_array(out);
    json_open_object(out, "run_types");
    describe_projections(out, built->layers[0].ops);
    describe_projections(out, built->head);
    json_close_object(out);
}

/* A marker is an added token that a request's own text cannot spell. */
static bool is_marker(const tokenizer *words, baton_token token)
{
    if (tokenizer_kind(words, token) != TOKEN_ADDED)
        return false;
    baton_range all = {0};
    baton_text text = {.parse_special = true, .plain = &all, .plain_count = 1};
    text.bytes = tokenizer_bytes(words, token, &all.end);
    text.length = all.end;
    baton_token *tokens = NULL;
    size_t count;
    bool hidden = tokenizer_encode(words, &text, &tokens, &count, NULL) && tokens[0] != token;
    free(tokens);
    return hidden;
}

static void describe_tokens(buffer *out, const char *key, const tokenizer *words,
                            bool (*has_property)(const tokenizer *, baton_token))
{
    json_open_array(out, key);
    for (baton_token token = 0; token < (baton_token)tokenizer_size(words); token++)
        if (has_property(words, token))
            json_write_integer(out, NULL, token);
    json_close_array(out);
}

static void describe(const model *opened)
{
    buffer out = {0};
    json_open_object(&out, NULL);
    json_write_string(&out, "name", opened->name);
    json_write_string(&out, "family", opened->family);
    json_write_string(&out, "chat_template", opened->chat_template);
    json_write_string(&out, "tool_template", opened->tool_template);
    json_write_string(&out, "weight_type", opened->weight_type);
    json_write_bool(&out, "quantised_on_load", opened->quantised_on_load);
    json_write_integer(&out, "trained_context", opened->trained_context);
    json_write_integer(&out, "vocabulary_size", opened->vocabulary_size);
    json_write_integer(&out, "parameters", (int64_t)opened->parameters);
    json_open_object(&out, "sampling");
    json_write_number(&out, "temperature", opened->sampling.temperature);
    json_write_integer(&out, "top_k", opened->sampling.top_k);
    json_write_number(&out, "top_p", opened->sampling.top_p);
    json_write_number(&out, "min_p", opened->sampling.min_p);
    json_write_number(&out, "repeat_penalty", opened->sampling.repeat_penalty);
    json_write_integer(&out, "repeat_last_n", opened->sampling.repeat_last_n);
    json_close_object(&out);
    describe_tokens(&out, "end_tokens", opened->tokenizer, tokenizer_is_end);
    describe_tokens(&out, "markers", opened->tokenizer, is_marker);
    describe_tower(&out, &opened->tower);
    json_close_object(&out);
    puts(buffer_string(&out));
    buffer_free(&out);
}

/* Every group's table starts at the step's first page id, so they all share one. */
static void fill_step(step *work, const baton_token *tokens, uint32_t position, uint32_t rows)
{
    uint32_t pages = (uint32_t)divide_up(position + rows, PAGE_TOKENS);
    work->count = (step_counts){.spans = 1, .rows = rows, .pages = pages};
    *step_spans(work) = (step_span){.position = position, .rows = rows, .outputs = rows};
    span_note_earlier(step_spans(work), tokens);
    memcpy(step_tokens(work), tokens + position, rows * sizeof *tokens);
    for (page_id page = 0; page < pages; page++)
        step_pages(work)[page] = page;
}

static bool run(const tower *built, const char *device, const baton_token *tokens, uint32_t count,
                baton_error *error)
{
    step_limits limits = {CHUNK_ROWS, CHUNK_ROWS, .pages = (uint32_t)divide_up(count, PAGE_TOKENS)};
    bool is_split = strcmp(device, "ranks") == 0;
    backend_options options = {.tower = built,
                               .end_layer = built->layer_count,
                               .limits = limits,
                               .threads = is_split ? 1 : 2};
    const char *limit = getenv("MEMORY_LIMIT");
    options.memory_limit = limit ? strtoull(limit, NULL, 10) : 0;
    backend *runner =
        is_split ? rank_threads_open("cpu", &options, &(rank_shares){3, {3, 1, 2}}, 1 << 20, error)
                 : backend_open(device, &options, error);
    if (!runner)
        return false;
    size_t row_bytes = built->value_widths[built->result] * sizeof(float);
    float *logits = malloc(CHUNK_ROWS * row_bytes);
    step *work =
        malloc(step_bytes((step_counts){.spans = 1, .rows = CHUNK_ROWS, .pages = limits.pages}));
    bool ok = (logits && work) || error_no_memory(error);
    for (uint32_t position = 0; ok && position < count; position += CHUNK_ROWS) {
        fill_step(work, tokens, position, MIN(CHUNK_ROWS, count - position));
        step_spans(work)->is_long = length_is_long(built->short_context, count);
        for (uint32_t id = 0; id < built->adapter_count; id++)
            step_spans(work)->adapters.items[id] = (baton_adapter_use){id, 1};
        step_spans(work)->adapters.count = built->adapter_count;
        ok = step_check(work, built, limits, error) &&
             runner->run(runner, work, NULL, logits, error);
        if (ok)
            fwrite(logits, row_bytes, work->count.rows, stdout);
    }
    if (limit)
        fprintf(stderr, "read %llu bytes\n", (unsigned long long)runner->experts.read_bytes);
    free(work);
    free(logits);
    runner->close(runner);
    return ok;
}

int main(int argc, char **argv)
{
    static const char *const quants[] = {[BATON_QUANT_AUTO] = "auto",
                                         [BATON_QUANT_NONE] = "none",
                                         [BATON_QUANT_Q8_0] = "q8_0",
                                         [BATON_QUANT_Q4_0] = "q4_0"};
    const char *adapters[BATON_MAX_MIXED_ADAPTERS];
    uint32_t adapter_count = 0;
    for (; argc > 2 && strcmp(argv[1], "--lora") == 0 && adapter_count < COUNT_OF(adapters);
         argc -= 2, argv += 2)
        adapters[adapter_count++] = argv[2];
    size_t quant = 0;
    while (argc >= 4 && quant < COUNT_OF(quants) && strcmp(quants[quant], argv[3]) != 0)
        quant++;
    if (argc < 4 || quant == COUNT_OF(quants)) {
        fputs(
            "usage: logits [--lora ADAPTER]... MODEL DEVICE auto|none|q8_0|q4_0 [TEMPLATE] < ids\n",
            stderr);
        return EXIT_FAILURE;
    }
    static baton_token tokens[MAX_TOKENS];
    uint32_t count = (uint32_t)fread(tokens, sizeof *tokens, MAX_TOKENS, stdin);

    baton_error error = {0};
    model *opened =
        model_open(&(model_options){argv[1], (baton_quant)quant, .chat_template = argv[4],
                                    .adapter_paths = adapters, .adapter_count = adapter_count},
                   &error);
    if (opened)
        describe(opened);
    bool ok = opened && (count == 0 || run(&opened->tower, argv[2], tokens, count, &error));
    model_close(opened);
    if (!ok)
        fprintf(stderr, "%d: %s\n", error.status, error.message);
    return ok ? EXIT_SUCCESS : EXIT_REFUSED;
}
