/* Puts a tokenizer at pytest's disposal:
 *
 *     tokenize GGUF-OR-FOLDER [CHAT-TEMPLATE [END-TOKEN]] < requests
 *
 * Each line of JSON gets one line in reply; tokenizing.py writes and reads them. Bytes travel as
 * hex, so that they need not be UTF-8. If opening fails, its error is the only reply. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/json_writer.h"
#include "support/testing.h"
#include "text/tokenizer/tokenizer.h"

enum {
    STACK_BYTES = 256 * 1024 /* Too little for anything that recurses on the text. */
};

static int64_t integer_at(const json_object *array, size_t index)
{
    return json_object_get_int64(json_object_array_get_idx(array, index));
}

/* Exactly as many bytes as there are, so that a sanitizer sees a read beyond them. */
static char *read_hex(const char *hex, size_t *length)
{
    *length = strlen(hex) / 2;
    char *bytes = malloc(*length ? *length : 1);
    require(bytes);
    for (size_t i = 0; i < *length; i++)
        bytes[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static void write_hex(buffer *out, const char *key, const char *bytes, size_t length)
{
    buffer hex = {0};
    for (size_t i = 0; i < length; i++) {
        buffer_append_byte(&hex, "0123456789abcdef"[(uint8_t)bytes[i] >> 4]);
        buffer_append_byte(&hex, "0123456789abcdef"[bytes[i] & 15]);
    }
    json_write_string(out, key, buffer_string(&hex));
    buffer_free(&hex);
}

static bool encode(const tokenizer *t, const json_object *request, buffer *out, baton_error *error)
{
    json_object *edges = json_member(request, "plain");
    baton_text text = {
        .add_special = json_object_get_boolean(json_member(request, "add_special")),
        .parse_special = json_object_get_boolean(json_member(request, "parse_special")),
        .plain_count = json_object_array_length(edges) / 2,
    };
    char *bytes = read_hex(json_member_string(request, "encode"), &text.length);
    baton_range *plain = calloc(text.plain_count + 1, sizeof *plain);
    require(plain);
    for (size_t i = 0; i < text.plain_count; i++)
        plain[i] = (baton_range){integer_at(edges, 2 * i), integer_at(edges, 2 * i + 1)};
    text.bytes = bytes;
    text.plain = plain;
    baton_token *tokens;
    size_t count;
    bool ok = tokenizer_encode(t, &text, &tokens, &count, error);
    json_open_array(out, "ids");
    for (size_t i = 0; i < count; i++)
        json_write_integer(out, NULL, tokens[i]);
    json_close_array(out);
    free(tokens);
    free(plain);
    free(bytes);
    return ok;
}

static token_run read_ids(const json_object *ids)
{
    size_t count = ids ? json_object_array_length(ids) : 0;
    baton_token *tokens = calloc(count + 1, sizeof *tokens);
    require(tokens);
    for (size_t i = 0; i < count; i++)
        tokens[i] = (baton_token)integer_at(ids, i);
    return (token_run){tokens, count};
}

static void frame(const tokenizer *t, const json_object *request, buffer *out)
{
    token_run first = read_ids(json_member(request, "frame"));
    token_run second = read_ids(json_member(request, "second"));
    size_t limit = (size_t)json_object_get_int64(json_member(request, "limit"));
    baton_token *tokens = malloc(limit * sizeof *tokens);
    require(tokens);
    framed_input input = tokenizer_frame(t, first, json_member(request, "second") ? &second : NULL,
                                         limit, false, tokens);
    json_open_array(out, "ids");
    for (size_t i = 0; i < input.count; i++)
        json_write_integer(out, NULL, tokens[i]);
    json_close_array(out);
    json_write_integer(out, "second_start", (int64_t)input.second_start);
    free(tokens);
    free((void *)first.tokens);
    free((void *)second.tokens);
}

static bool decode(const tokenizer *t, const json_object *ids, buffer *out, baton_error *error)
{
    token_run run = read_ids(ids);
    buffer text = {0};
    bool ok = tokenizer_decode(t, run.tokens, run.count, &text, error);
    write_hex(out, "text", text.bytes, text.length);
    buffer_free(&text);
    free((void *)run.tokens);
    return ok;
}

static void describe(const tokenizer *t, const char *spelling, buffer *out)
{
    static const char *const kinds[] = {"normal", "byte", "added", "control", "unused"};
    baton_token token = tokenizer_find(t, spelling, strlen(spelling));
    size_t length;
    const char *bytes = tokenizer_bytes(t, token, &length);
    json_write_integer(out, "id", token);
    write_hex(out, "bytes", bytes, length);
    json_write_string(out, "kind", kinds[tokenizer_kind(t, token)]);
    json_write_bool(out, "is_end", tokenizer_is_end(t, token));
    json_write_integer(out, "size", tokenizer_size(t));
    json_write_integer(out, "bos", tokenizer_bos(t));
    json_write_integer(out, "eos", tokenizer_eos(t));
}

static void finish_reply(buffer *out, const baton_error *error)
{
    if (error) {
        json_write_string(out, "error", error->message);
        json_write_integer(out, "status", error->status);
    }
    json_close_object(out);
    require(!out->failed);
    puts(out->bytes);
    buffer_free(out);
}

static void *answer_requests(void *context)
{
    const tokenizer *t = context;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *request;
        baton_error error;
        require(json_parse(line, (size_t)length, &request, &error));
        buffer out = {0};
        json_open_object(&out, NULL);
        bool ok = true;
        if (json_member(request, "encode"))
            ok = encode(t, request, &out, &error);
        else if (json_member(request, "decode"))
            ok = decode(t, json_member(request, "decode"), &out, &error);
        else if (json_member(request, "frame"))
            frame(t, request, &out);
        else
            describe(t, json_member_string(request, "describe"), &out);
        finish_reply(&out, ok ? NULL : &error);
        json_object_put(request);
    }
    free(line);
    return NULL;
}

static tokenizer *open_tokenizer(const char *path, baton_error *error)
{
    if (file_is_folder(path))
        return tokenizer_open_folder(path, error);
    gguf_file file;
    if (!gguf_open(&file, path, error))
        return NULL;
    tokenizer *t = tokenizer_open_gguf(&file, error);
    gguf_close(&file);
    return t;
}

int main(int argc, char **argv)
{
    require(argc >= 2);
    baton_error error;
    tokenizer *t = open_tokenizer(argv[1], &error);
    if (!t) {
        buffer out = {0};
        json_open_object(&out, NULL);
        finish_reply(&out, &error);
        return 0;
    }
    if (argc > 2)
        tokenizer_find_markers(t, argv[2]);
    if (argc > 3)
        tokenizer_add_end_token(t, strtoll(argv[3], NULL, 10));
    pthread_attr_t attributes;
    pthread_t thread;
    require(pthread_attr_init(&attributes) == 0);
    require(pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    require(pthread_create(&thread, &attributes, answer_requests, t) == 0);
    require(pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);
    tokenizer_close(t);
    return 0;
}
