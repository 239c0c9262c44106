#include "hub/modelfile.h"

#include <math.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "sample/stop.h"

#define LARGEST_EXACT 0x1p53

static const struct {
    const char *name;
    double lowest, highest;
    bool whole;
} numbers[MODELFILE_NUMBER_COUNT] = {
    [MODELFILE_TEMPERATURE] = {"temperature", 0, 100, false},
    [MODELFILE_TOP_K] = {"top_k", -1, INT32_MAX, true},
    [MODELFILE_TOP_P] = {"top_p", 0, 1, false},
    [MODELFILE_MIN_P] = {"min_p", 0, 1, false},
    [MODELFILE_REPEAT_PENALTY] = {"repeat_penalty", 0.01, 100, false},
    [MODELFILE_REPEAT_LAST_N] = {"repeat_last_n", -1, INT32_MAX, true},
    [MODELFILE_PRESENCE_PENALTY] = {"presence_penalty", -2, 2, false},
    [MODELFILE_FREQUENCY_PENALTY] = {"frequency_penalty", -2, 2, false},
    [MODELFILE_SEED] = {"seed", -LARGEST_EXACT, LARGEST_EXACT, true},
    [MODELFILE_NUM_PREDICT] = {"num_predict", -2, INT32_MAX, true},
};

/* Samplers that baton lacks, each with the value that turns it off. */
static const struct {
    const char *name;
    double off;
} lacking[] = {{"typical_p", 1}, {"tfs_z", 1}, {"mirostat", 0}};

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
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        if (strcmp(name, numbers[i].name) != 0)
            continue;
        if (!(number >= numbers[i].lowest && number <= numbers[i].highest) ||
            (numbers[i].whole && number != floor(number)))
            return error_set(
                error, BATON_ERROR_MODEL, "PARAMETER %s must be a %snumber from %.16g to %.16g",
                name, numbers[i].whole ? "whole " : "", numbers[i].lowest, numbers[i].highest);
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
    return (baton_sampling){
        .temperature = modelfile_number_or(file, MODELFILE_TEMPERATURE, otherwise.temperature),
        .top_k = modelfile_number_or(file, MODELFILE_TOP_K, otherwise.top_k),
        .top_p = modelfile_number_or(file, MODELFILE_TOP_P, otherwise.top_p),
        .min_p = modelfile_number_or(file, MODELFILE_MIN_P, otherwise.min_p),
        .repeat_penalty =
            modelfile_number_or(file, MODELFILE_REPEAT_PENALTY, otherwise.repeat_penalty),
        .repeat_last_n =
            modelfile_number_or(file, MODELFILE_REPEAT_LAST_N, otherwise.repeat_last_n),
        .presence_penalty =
            modelfile_number_or(file, MODELFILE_PRESENCE_PENALTY, otherwise.presence_penalty),
        .frequency_penalty =
            modelfile_number_or(file, MODELFILE_FREQUENCY_PENALTY, otherwise.frequency_penalty),
    };
}
