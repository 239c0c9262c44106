#include "fuzz/support/running.h"

#include "base/file.h"
#include "engine/engine.h"

#define MOST_PROMPT 200
#define FRAMED_TOKENS 12

baton_options small_options(const char *model_path)
{
    baton_options options;
    baton_options_init(&options);
    options.model_path = model_path;
    options.device = "cpu";
    options.threads = 1;
    options.slots = 2;
    options.kv_tokens = 256;
    options.spec = "off";
    options.spec_fixed = true;
    options.spec_deadline_ms = 60000;
    options.prefill_policy = "fixed";
    options.image_max_tokens = 16;
    return options;
}

baton_request *greedy_start(baton_engine *engine, const baton_token *prompt, size_t count,
                            uint32_t max_tokens)
{
    baton_params params;
    baton_params_init(engine, &params);
    params.prompt = prompt;
    params.prompt_count = count;
    params.max_tokens = max_tokens;
    params.sampling.temperature = 0;
    params.logprobs = params.ignore_eos = true;
    baton_request *request;
    require(baton_submit(engine, &params, &request, NULL) == BATON_OK);
    return request;
}

bool greedy_read(baton_request *request, int timeout_ms, greedy_reply *out)
{
    for (const baton_event *event; (event = baton_next_event(request, timeout_ms));) {
        if (event->kind == BATON_EVENT_TOKEN) {
            require(out->count < MOST_GENERATED);
            out->tokens[out->count] = event->token;
            out->logprob_bits[out->count++] = float_to_bits(event->logprob);
        }
        if (event->kind >= BATON_EVENT_COMPLETED) {
            baton_release(request);
            return true;
        }
    }
    return false;
}

/* ---- Tokenizers ---- */

static void frame(const tokenizer *words, token_run run, bool is_pair)
{
    size_t limit = tokenizer_frame_size(words, is_pair) + FRAMED_TOKENS;
    baton_token *framed = malloc(limit * sizeof *framed);
    require(framed);
    framed_input input =
        tokenizer_frame(words, run, is_pair ? &run : NULL, limit, run.count % 2, framed);
    require(input.count <= limit && input.second_start <= input.count);
    for (size_t i = 0; i < input.count; i++)
        require((uint32_t)framed[i] < tokenizer_size(words));
    free(framed);
}

void tokenizer_exercise(const tokenizer *words, const char *text, size_t length)
{
    baton_range plain = {length / 3, length / 2};
    for (size_t special = 0; special < 2; special++) {
        baton_text input = {text,    length, special,
                            special, &plain, .plain_count = special && length > 6};
        baton_token *tokens;
        size_t count;
        baton_error error = {0};
        if (!tokenizer_encode(words, &input, &tokens, &count, &error)) {
            require_refusal(&error);
            continue;
        }
        buffer decoded = {0};
        require(tokenizer_decode(words, tokens, count, &decoded, NULL));
        if (!special || tokenizer_has_pairs(words))
            frame(words, (token_run){tokens, count}, special);
        buffer_free(&decoded);
        free(tokens);
    }
}

/* ---- Models ---- */

/* Odd settings may give logits that are no numbers, and so fail a request. */
static void finish(baton_status status, baton_request *request, const baton_error *error)
{
    if (status == BATON_OK)
        greedy_read(request, -1, &(greedy_reply){0});
    else
        require_refusal(error);
}

static size_t add_image(baton_engine *engine, baton_params *params, baton_token *prompt)
{
    static buffer file;
    static baton_image image;
    require(file.bytes || file_read(data_path("picture.png").text, &file, NULL));
    image = (baton_image){.bytes = file.bytes, .length = file.length};
    baton_token *tokens = NULL;
    size_t count = 0;
    if (baton_tokenize_image(engine, &image, &tokens, &count, NULL) != BATON_OK ||
        count > MOST_PROMPT - params->prompt_count)
        count = 0;
    memmove(prompt + count, prompt, params->prompt_count * sizeof *prompt);
    for (size_t i = 0; i < count; i++)
        prompt[i] = tokens[i];
    params->images = &image;
    params->image_count = count > 0;
    baton_free(tokens);
    return count;
}

static void generate(baton_engine *engine, baton_token *prompt, size_t count)
{
    baton_params params;
    baton_params_init(engine, &params);
    params.prompt = prompt;
    params.prompt_count = count;
    params.max_tokens = 3;
    params.logprobs = true;
    params.top_logprobs = 2;
    if (baton_get_info(engine)->reads_images)
        params.prompt_count += add_image(engine, &params, prompt);
    baton_request *request = NULL;
    baton_error error = {0};
    baton_status status = baton_submit(engine, &params, &request, &error);
    finish(status, request, &error);
}

static void embed(baton_engine *engine, const baton_token *tokens, size_t count)
{
    baton_input inputs[] = {{.bytes = "kelp", .length = 4}, {.tokens = tokens, .length = count}};
    baton_embed_params params;
    baton_embed_params_init(engine, &params);
    params.inputs = inputs;
    params.input_count = COUNT_OF(inputs);
    params.query = baton_get_info(engine)->purpose == BATON_PURPOSE_RERANK ? inputs : NULL;
    params.truncate_to = 16;
    baton_request *request = NULL;
    baton_error error = {0};
    baton_status status = baton_embed(engine, &params, &request, &error);
    finish(status, request, &error);
}

static void transcribe(baton_engine *engine)
{
    static const char file[] = "RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0"
                               "\2\0\x10\0data\4\0\0\0loud";
    baton_transcribe_params params = {file, sizeof file - 1, .prompt = "ab", .timestamps = true};
    baton_transcription *hearing;
    require(baton_transcribe(engine, &params, &hearing, NULL) == BATON_OK);
    for (const baton_transcript_event *event; (event = baton_transcription_next(hearing, -1));) {
        if (event->kind == BATON_TRANSCRIPT_SEGMENT)
            require(is_utf8(event->segment.text, event->segment.text_length));
    }
    baton_transcription_close(hearing);
}

void model_exercise(const char *path, const char *projector_path, random_source *random)
{
    static const char text[] = "<s>the  sea, é潮\n<|im_end|>12";
    baton_options options = small_options(path);
    options.projector_path = projector_path;
    options.quant = (baton_quant)random_below(random, BATON_QUANT_Q4_0 + 1);
    options.key_type = options.value_type = (baton_kv_type)random_below(random, 2);
    options.no_repack = random_below(random, 4) == 0;
    options.spec = random_below(random, 2) ? "auto" : "off";
    options.prefill_chunk = 32;
    baton_engine *engine;
    baton_error error = {0};
    if (baton_open(&options, &engine, &error) != BATON_OK) {
        require_refusal(&error);
        return;
    }
    const baton_info *info = baton_get_info(engine);
    tokenizer_exercise(engine->config.model->tokenizer, text, sizeof text - 1);
    baton_token prompt[MOST_PROMPT] = {0, (baton_token)info->vocabulary_size - 1};
    size_t count = random_below(random, 16) ? 2 : 34;
    if (info->purpose == BATON_PURPOSE_GENERATE)
        generate(engine, prompt, count);
    else if (info->purpose == BATON_PURPOSE_TRANSCRIBE)
        transcribe(engine);
    else
        embed(engine, prompt, count);
    baton_close(engine);
}
