#include "server/api/common/slot_file.h"

#include "base/digest.h"

#define MAGIC "batonslt"
#define VERSION 1

/* Ids mean the same to two models if they spell the same. */
static digest spelling_hash(const chat_model *model, baton_run run, digest hash)
{
    for (size_t i = 0; i < run.count; i++) {
        size_t length = 0;
        const char *bytes = baton_token_bytes(model->engine, run.tokens[i], &length);
        hash = digest_extend(hash, bytes ? bytes : "", bytes ? length : 0);
    }
    return hash;
}

static digest checksum_of(const char *bytes, size_t length)
{
    return digest_extend(digest_start("slot file"), bytes, length);
}

/* ---- Writing ---- */

static void put_number(buffer *out, size_t number)
{
    buffer_append(out, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static void put_bytes(buffer *out, const void *bytes, size_t length)
{
    put_number(out, length);
    buffer_append(out, bytes, length);
}

static void put_name(buffer *out, const char *name)
{
    put_bytes(out, name ? name : "", name ? strlen(name) : 0);
}

void slot_file_write(const chat_request *request, baton_run more, buffer *out)
{
    const chat_prompt *prompt = request->prompt_count ? request->prompts : &(chat_prompt){0};
    baton_run first = {prompt->tokens, prompt->count};
    digest spelling = spelling_hash(request->model, first, digest_start("slot tokens"));
    spelling = spelling_hash(request->model, more, spelling);
    buffer_append_string(out, MAGIC);
    put_number(out, VERSION);
    buffer_append(out, &spelling, sizeof spelling);
    put_name(out, request->params.cache_salt);
    put_name(out, request->params.session_id);
    put_number(out, (first.count + more.count) * sizeof(baton_token));
    if (first.count > 0)
        buffer_append(out, first.tokens, first.count * sizeof(baton_token));
    if (more.count > 0)
        buffer_append(out, more.tokens, more.count * sizeof(baton_token));
    put_number(out, prompt->image_count);
    for (size_t i = 0; i < prompt->image_count; i++) {
        put_number(out, prompt->images[i].low_detail);
        put_bytes(out, prompt->images[i].bytes, prompt->images[i].length);
    }
    if (request->model->info->adapter_count > 0)
        put_bytes(out, request->params.adapters,
                  request->params.adapter_count * sizeof(baton_adapter_use));
    digest checksum = checksum_of(buffer_string(out), out->length);
    buffer_append(out, &checksum, sizeof checksum);
}

/* ---- Reading ---- */

/* After a failure, everything reads as zeros or NULL. */
typedef struct {
    const char *at;
    size_t left;
    arena *memory;
    bool failed;
} reader;

static void take(reader *in, void *out, size_t length)
{
    in->failed |= length > in->left;
    if (in->failed)
        return;
    memcpy(out, in->at, length);
    in->at += length;
    in->left -= length;
}

static uint32_t take_number(reader *in)
{
    uint32_t number = 0;
    take(in, &number, sizeof number);
    return number;
}

/* A copy, with a NUL after it. */
static void *take_bytes(reader *in, size_t *length)
{
    *length = take_number(in);
    void *copy = *length <= in->left ? arena_alloc(in->memory, *length + 1, 1) : NULL;
    in->failed |= !copy;
    take(in, copy, *length);
    return copy;
}

static bool refuse_damage(baton_error *error)
{
    return error_invalid(error, NULL, "is damaged; save the slot again");
}

static bool check_frame(reader *in, baton_error *error)
{
    const char *start = in->at;
    char magic[sizeof MAGIC] = "";
    take(in, magic, strlen(MAGIC));
    if (strcmp(magic, MAGIC) != 0)
        return error_invalid(error, NULL, "is not a slot that baton saved; save the slot again");
    uint32_t version = take_number(in);
    if (in->failed || in->left < sizeof(digest))
        return refuse_damage(error);
    if (version != VERSION)
        return error_invalid(error, NULL, "has version %u of the format, and this baton reads %d",
                             version, VERSION);
    in->left -= sizeof(digest);
    const char *end = in->at + in->left;
    digest checksum = checksum_of(start, (size_t)(end - start));
    return memcmp(&checksum, end, sizeof checksum) == 0 || refuse_damage(error);
}

static bool take_images(reader *in, const chat_model *model, chat_prompt *prompt,
                        baton_error *error)
{
    prompt->image_count = take_number(in);
    if (prompt->image_count > 0 && !model->info->reads_images)
        return error_invalid(error, NULL, "holds images, and %s reads none without --mmproj",
                             model->info->name);
    if (prompt->image_count > model->options.max_images)
        return error_invalid(error, NULL, "holds more than %u images (--max-images)",
                             model->options.max_images);
    baton_image *images = arena_alloc(in->memory, prompt->image_count + 1, sizeof *images);
    if (!images)
        return error_no_memory(error);
    for (size_t i = 0; i < prompt->image_count; i++) {
        images[i].low_detail = take_number(in) != 0;
        images[i].bytes = take_bytes(in, &images[i].length);
    }
    prompt->images = images;
    return true;
}

/* An id that this model lacks is left out: the tokens are still worth restoring. */
static void take_adapters(reader *in, chat_request *request)
{
    size_t length;
    baton_adapter_use *uses = take_bytes(in, &length);
    in->failed |= length % sizeof *uses != 0;
    request->params.adapters = uses;
    request->params.adapter_count = 0;
    for (size_t i = 0; !in->failed && i < length / sizeof *uses; i++) {
        if (uses[i].id < request->model->info->adapter_count)
            uses[request->params.adapter_count++] = uses[i];
    }
}

bool slot_file_read(const buffer *bytes, chat_request *request, baton_error *error)
{
    reader in = {buffer_string(bytes), bytes->length, .memory = &request->memory};
    if (!check_frame(&in, error))
        return false;
    digest spelling = {{0}};
    size_t length;
    take(&in, &spelling, sizeof spelling);
    request->params.cache_salt = take_bytes(&in, &length);
    request->params.session_id = take_bytes(&in, &length);
    baton_run run = {.tokens = take_bytes(&in, &length)};
    run.count = length / sizeof(baton_token);
    chat_prompt found = {0};
    if (!take_images(&in, request->model, &found, error))
        return false;
    if (in.left > 0)
        take_adapters(&in, request);
    if (in.failed || in.left > 0 || length % sizeof(baton_token) != 0)
        return refuse_damage(error);
    if (run.count >= request->model->info->context)
        return error_invalid(error, NULL, "holds %zu tokens, too many for a context of %u",
                             run.count, request->model->info->context);
    if (!digest_equals(spelling, spelling_hash(request->model, run, digest_start("slot tokens"))))
        return error_invalid(error, NULL, "was saved from a model with another vocabulary");
    if (run.count == 0)
        return true;
    if (!chat_request_add_tokens(request, run.tokens, run.count, error))
        return false;
    request->prompts->images = found.images;
    request->prompts->image_count = found.image_count;
    return true;
}
