#include "support/tiny_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/numeric.h"
#include "support/testing.h"

#define WIDTH 64
#define KV_WIDTH 32
#define HIDDEN 96
#define LAYERS 2
#define ALIGNMENT 32

enum {
    STORED_UINT32 = 4,
    STORED_INT32 = 5,
    STORED_FLOAT32 = 6,
    STORED_STRING = 8,
    STORED_ARRAY = 9,
};

typedef struct {
    buffer header;
    buffer data;
    uint64_t keys;
    uint64_t tensors;
    random_source random;
} writer;

static void put(writer *out, uint64_t value, size_t bytes)
{
    buffer_append(&out->header, &value, bytes);
}

static void put_string(writer *out, const char *text)
{
    put(out, strlen(text), 8);
    buffer_append_string(&out->header, text);
}

static void put_key(writer *out, const char *key, uint32_t type)
{
    out->keys++;
    put_string(out, key);
    put(out, type, 4);
}

static void put_vocabulary_key(writer *out, const char *key, uint32_t type)
{
    put_key(out, key, STORED_ARRAY);
    put(out, type, 4);
    put(out, TINY_VOCABULARY, 8);
}

static void put_settings(writer *out)
{
    const struct {
        const char *key;
        uint32_t value;
    } integers[] = {
        {"llama.context_length", TINY_CONTEXT},    {"llama.embedding_length", WIDTH},
        {"llama.feed_forward_length", HIDDEN},     {"llama.block_count", LAYERS},
        {"llama.attention.head_count", 4},         {"llama.attention.head_count_kv", 2},
        {"tokenizer.ggml.bos_token_id", TINY_BOS}, {"tokenizer.ggml.eos_token_id", TINY_EOS},
    };
    for (size_t i = 0; i < COUNT_OF(integers); i++) {
        put_key(out, integers[i].key, STORED_UINT32);
        put(out, integers[i].value, 4);
    }
    put_key(out, "llama.attention.layer_norm_rms_epsilon", STORED_FLOAT32);
    put(out, float_to_bits(1e-5f), 4);
    put_key(out, "general.architecture", STORED_STRING);
    put_string(out, "llama");
    put_key(out, "tokenizer.ggml.model", STORED_STRING);
    put_string(out, "llama");
}

static void put_vocabulary(writer *out)
{
    static const char *const texts[] = {"<unk>", "<s>", "</s>", "<|tool|>", "▁hi"};
    static const uint32_t types[] = {2, 3, 3, 3, 1};
    put_vocabulary_key(out, "tokenizer.ggml.tokens", STORED_STRING);
    for (int token = 0; token < TINY_VOCABULARY; token++) {
        char byte[16];
        snprintf(byte, sizeof byte, "<0x%02X>", token);
        put_string(out, token < 256 ? byte : texts[token - 256]);
    }
    put_vocabulary_key(out, "tokenizer.ggml.token_type", STORED_INT32);
    for (int token = 0; token < TINY_VOCABULARY; token++)
        put(out, token < 256 ? 6 : types[token - 256], 4);
    put_vocabulary_key(out, "tokenizer.ggml.scores", STORED_FLOAT32);
    for (int token = 0; token < TINY_VOCABULARY; token++)
        put(out, 0, 4);
}

/* One row makes a norm's gains. Every size is a multiple of the alignment. */
static void put_tensor(writer *out, const char *name, uint32_t rows, uint32_t columns)
{
    out->tensors++;
    put_string(out, name);
    put(out, rows > 1 ? 2 : 1, 4);
    put(out, columns, 8);
    if (rows > 1)
        put(out, rows, 8);
    put(out, 0, 4); /* F32 */
    put(out, out->data.length, 8);
    for (uint32_t i = 0; i < rows * columns; i++) {
        float value = (rows > 1 ? 0.0f : 1.0f) + 0.3f * random_float(&out->random);
        buffer_append(&out->data, &value, sizeof value);
    }
}

static void put_tensors(writer *out)
{
    const struct {
        const char *name;
        uint32_t rows, columns;
    } parts[] = {
        {"attn_norm", 1, WIDTH},     {"attn_q", WIDTH, WIDTH},      {"attn_k", KV_WIDTH, WIDTH},
        {"attn_v", KV_WIDTH, WIDTH}, {"attn_output", WIDTH, WIDTH}, {"ffn_norm", 1, WIDTH},
        {"ffn_gate", HIDDEN, WIDTH}, {"ffn_up", HIDDEN, WIDTH},     {"ffn_down", WIDTH, HIDDEN},
    };
    put_tensor(out, "token_embd.weight", TINY_VOCABULARY, WIDTH);
    put_tensor(out, "output_norm.weight", 1, WIDTH);
    put_tensor(out, "output.weight", TINY_VOCABULARY, WIDTH);
    for (int block = 0; block < LAYERS; block++) {
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%d.%s.weight", block, parts[i].name);
            put_tensor(out, name, parts[i].rows, parts[i].columns);
        }
    }
}

void tiny_model_write(char *path)
{
    writer out = {.random = {1}};
    buffer_append_string(&out.header, "GGUF");
    put(&out, 3, 4);
    put(&out, 0, 8); /* The two counts are filled in below. */
    put(&out, 0, 8);
    put_settings(&out);
    put_vocabulary(&out);
    put_tensors(&out);
    while (out.header.length % ALIGNMENT != 0 && !out.header.failed)
        put(&out, 0, 1);
    buffer_append(&out.header, out.data.bytes, out.data.length);
    require(!out.header.failed && !out.data.failed);
    memcpy(out.header.bytes + 8, &out.tensors, 8);
    memcpy(out.header.bytes + 16, &out.keys, 8);

    int file = mkstemp(path);
    require(file >= 0);
    require(write(file, out.header.bytes, out.header.length) == (ssize_t)out.header.length);
    close(file);
    buffer_free(&out.header);
    buffer_free(&out.data);
}
