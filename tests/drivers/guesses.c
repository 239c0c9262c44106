/* Runs a model's multi-token prediction head through a backend, with no engine in between.
 *
 *     guesses MODEL DEVICE COMPUTED < token ids as int32
 *
 * Computes that many tokens, of which the last two are verified as guesses beside a wrong one. Each
 * later token is then a step of guesses, whose row of float32 logits it writes. Last come the
 * cosines of the head's RoPE at time 5, height 9 and width 2. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "base/numeric.h"
#include "model/model.h"

enum {
    MAX_TOKENS = 256,
    PAGES = MAX_TOKENS / PAGE_TOKENS,
    ACCEPTED = 2,
};

static bool span_run(backend *device, step_span span, const baton_token *tokens, float *logits,
                     baton_error *error)
{
    step_counts count = {.spans = 1, .rows = span.rows, .pages = PAGES};
    step *work = malloc(step_bytes(count));
    if (!work)
        return error_no_memory(error);
    work->count = count;
    *step_spans(work) = span;
    memcpy(step_tokens(work), tokens + span.position, span.rows * sizeof *tokens);
    if (span.guessed)
        step_tokens(work)[span.rows - 1] ^= 1;
    for (page_id page = 0; page < PAGES; page++)
        step_pages(work)[page] = page;
    bool ok = device->run(device, work, NULL, logits, error);
    free(work);
    return ok;
}

static void cosines_write(const tower *built)
{
    const op *item = built->layers[built->layer_count - 1].ops.ops;
    while (!op_rope(item))
        item++;
    const rope *rotation = op_rope(item);
    float cosines[MAX_HEAD_SIZE];
    float sines[MAX_HEAD_SIZE];
    rope_turns_by_axis(rotation, (const uint32_t[]){5, 9, 2}, cosines, sines);
    fwrite(cosines, sizeof *cosines, rotation->pairs, stdout);
}

static bool run(const tower *built, const char *name, uint32_t computed, baton_error *error)
{
    baton_token tokens[MAX_TOKENS];
    uint32_t count = (uint32_t)fread(tokens, sizeof *tokens, MAX_TOKENS, stdin);
    if (!tower_guesses(built) || computed <= ACCEPTED || computed >= count)
        return error_set(error, BATON_ERROR_INVALID, "there is nothing to guess");
    backend_options options = {.tower = built,
                               .end_layer = built->layer_count,
                               .limits = {MAX_TOKENS, 1, .pages = PAGES},
                               .threads = 2};
    backend *device = backend_open(name, &options, error);
    if (!device)
        return false;
    float *logits = calloc(tower_result_width(built), sizeof *logits);
    step_span prompt = {.rows = computed + 1, .guessed = ACCEPTED + 1};
    bool ok = (logits || error_no_memory(error)) && span_run(device, prompt, tokens, logits, error);
    for (uint32_t position = computed; ok && position < count; position++) {
        step_span guess = {.position = position,
                           .rows = 1,
                           .outputs = 1,
                           .accepted = ACCEPTED,
                           .guess = position - computed + 1};
        ok = span_run(device, guess, tokens, logits, error);
        fwrite(logits, sizeof *logits, tower_result_width(built), stdout);
    }
    cosines_write(built);
    free(logits);
    device->close(device);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: guesses MODEL DEVICE COMPUTED < ids\n", stderr);
        return EXIT_FAILURE;
    }
    baton_error error = {0};
    model_options options = {.path = argv[1], .quant = BATON_QUANT_NONE, .mtp = true};
    model *opened = model_open(&options, &error);
    bool ok = opened && run(&opened->tower, argv[2], (uint32_t)strtoul(argv[3], NULL, 10), &error);
    model_close(opened);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
