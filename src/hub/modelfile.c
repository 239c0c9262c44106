#include "hub/modelfile.h"

#include <math.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "sample/stop.h"

#define LARGEST_EXACT 0x1p53

static const sampling_field *number_row(size_t which)
{
    static const sampling_field others[] = {
        {"seed", .whole = true, .lowest = -LARGEST_EXACT, .highest = LARGEST_EXACT},
        {"num_predict", .whole = true, .lowest = -2, .highest = INT32_MAX},
    };
    return which < MODELFILE_SEED ? &sampling_fields[which] : &others[which - MODELFILE_SEED];
}

/* Samplers that baton lacks, each with the value that turns it off. */
static const struct {
    const char *name;
    double off;
} lacking[] = {{"tfs_z", 1}, {"mirostat", 0}};

/* clang-format off */
static const char *const without_effect[] = {
    /* How Ollama loads a model. */
    "num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "use_mmap", "use_mlock", "low_vram",
    "f16_kv", "logits_all", "vocab_only", "draft_num_predict",
    /* Where it cuts a prompt and what it keeps. baton never cuts one. */
    "num_ctx", "num_keep",
    /* Older models have these, and Ollama no longer reads them. */
    "mirostat_tau", "mirostat_eta", "penalize_newline", "num_gqa", "rope_frequency_base",
    "rope_frequency_scale",
};
/* clang-format on */

static double as_number(json_object *value)
{
    bool is_number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return is_number ? json_object_get_double(value) : NAN;
}

/* NULL if it is no string, or holds a NUL. */
static const char *as_text(json_object *value)
{
    const char *text =
        json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
    return text && strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

static bool read_stops(modelfile *file, json_object *list, arena *memory, baton_error *error)
{
    if (!json_object_is_type(list, json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "PARAMETER stop is not a list");
    size_t count = json_object_array_length(list);
    if (count > STOP_MAX_COUNT)
        return error_set(error, BATON_ERROR_MODEL, "PARAMETER stop comes more than %d times",
                         STOP_MAX_COUNT);
    baton_stop *stops = arena_alloc(memory, count + 1, sizeof *stops);
    if (!stops)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        const char *text = as_text(json_object_array_get_idx(list, i));
        size_t length = text ? strlen(text) : 0;
        if (length == 0 || length > STOP_MAX_LENGTH)
            return error_set(error, BATON_ERROR_MODEL,
                             "PARAMETER stop must be text of 1 to %d bytes", STOP_MAX_LENGTH);
        stops[i] = (baton_stop){.bytes = arena_copy(memory, text, length), .length = length};
        if (!stops[i].bytes)
            return error_no_memory(error);
    }
    file->stops = stops;
    file->stop_count = count;
    return true;
}

static bool read_parameter(modelfile *file, const char *name, json_object *value, arena *memory,
                           baton_error *error)
{
    double number = as_number(value);
    if (strcmp(name, "stop") == 0)
        return read_stops(file, value, memory, error);
    for (size_t i = 0; i < MODELFILE_NUMBER_COUNT; i++) {
        const sampling_field *row = number_row(i);
        if (strcmp(name, row->name) != 0)
            continue;
        if (!(number >= row->lowest && number <= row->highest) ||
            (row->whole && number != floor(number)))
            return error_set(error, BATON_ERROR_MODEL,
                             "PARAMETER %s must be a %snumber from %.16g to %.16g", name,
                             row->whole ? "whole " : "", row->lowest, row->highest);
        file->has[i] = true;
        file->numbers[i] = number;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        if (strcmp(name, lacking[i].name) == 0 && number == lacking[i].off)
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(without_effect); i++) {
        if (strcmp(name, without_effect[i]) == 0)
            return true;
    }
    return error_set(error, BATON_ERROR_UNSUPPORTED,
                     "PARAMETER %.60s is not supported; take it out of the Modelfile, or name the "
                     "GGUF file itself",
                     name);
}

bool modelfile_read_parameters(modelfile *file, json_object *parameters, arena *memory,
                               baton_error *error)
{
    if (!json_object_is_type(parameters, json_type_object))
        return error_set(error, BATON_ERROR_MODEL, "its parameters are not a JSON object");
    struct json_object_iter at;
    json_object_object_foreachC(parameters, at)
    {
        if (at.val && !read_parameter(file, at.key, at.val, memory, error))
            return false;
    }
    return true;
}

static bool read_message(json_object *message, chat_example *example, arena *memory,
                         baton_error *error)
{
    static const char *const roles[] = {"system", "user", "assistant"};
    const char *role = json_member_string(message, "role");
    const char *content = as_text(json_member(message, "content"));
    for (size_t i = 0; role && i < COUNT_OF(roles); i++)
        example->role = strcmp(role, roles[i]) == 0 ? roles[i] : example->role;
    if (!example->role || !content || json_member(message, "images") ||
        json_member(message, "tool_calls"))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "a MESSAGE must be only text, with the role system, user or assistant");
    example->content = arena_copy(memory, content, strlen(content));
    return example->content || error_no_memory(error);
}

bool modelfile_read_messages(modelfile *file, json_object *messages, arena *memory,
                             baton_error *error)
{
    if (!json_object_is_type(messages, json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "its messages are not a JSON array");
    size_t count = json_object_array_length(messages);
    if (count == 0)
        return true;
    chat_example *examples = arena_alloc(memory, count, sizeof *examples);
    if (!examples)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        if (!read_message(json_object_array_get_idx(messages, i), &examples[i], memory, error))
            return false;
    }
    file->preamble.examples = examples;
    file->preamble.example_count = count;
    return true;
}

double modelfile_number_or(const modelfile *file, modelfile_number which, double otherwise)
{
    return file->has[which] ? file->numbers[which] : otherwise;
}

baton_sampling modelfile_sampling(const modelfile *file, baton_sampling otherwise)
{
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        if (file->has[which])
            sampling_set(&otherwise, which, file->numbers[which]);
    }
    return otherwise;
}
