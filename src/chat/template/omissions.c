#include "chat/template/omissions.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/os/search.h"
#include "chat/template/image_parts.h"

#define WORD "xMessage"

static bool copy_members(json_object *copy, json_object *original, baton_error *error)
{
    struct json_object_iter at;
    json_object_object_foreachC(original, at)
    {
        if (json_object_object_add(copy, at.key, json_object_get(at.val)) != 0) {
            json_object_put(at.val);
            return error_no_memory(error);
        }
    }
    return true;
}

/* Sets `missing` for each message that gets a word. */
static bool add_stand_ins(json_object *stand_ins, json_object *messages, bool *missing,
                          baton_error *error)
{
    for (size_t i = 0; i < json_object_array_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        json_object *copy = json_object_new_object();
        char word[sizeof WORD + 32];
        snprintf(word, sizeof word, WORD "%zux", i);
        missing[i] = json_object_get_string_len(json_member(message, "content")) > 0 &&
                     !json_member(message, "tool_calls");
        if (!json_adopt(stand_ins, NULL, copy, error) || !copy_members(copy, message, error) ||
            (missing[i] && !json_adopt(copy, "content", json_object_new_string(word), error)))
            return false;
    }
    return true;
}

static bool check_words(const char *prompt, json_object *messages, bool *missing,
                        baton_error *error)
{
    size_t count = json_object_array_length(messages);
    for (const char *at = prompt; (at = string_find_any_case(at, WORD));) {
        at += strlen(WORD);
        size_t index = strtoul(at, NULL, 10);
        if (index < count)
            missing[index] = false;
    }
    for (size_t i = count; i-- > 0;) {
        if (missing[i])
            return error_invalid(
                error, "messages", "it would drop %s message, whose role is %s",
                i + 1 == count ? "the latest" : "an earlier",
                json_member_string(json_object_array_get_idx(messages, i), "role"));
    }
    return true;
}

bool omissions_check(jinja_wanted *wanted, void *context, const jinja_template *compiled,
                     json_object *variables, bool as_parts, baton_error *error)
{
    json_object *messages = json_member(variables, "messages");
    json_object *trial = json_object_new_object();
    bool *missing = calloc(json_object_array_length(messages) + 1, sizeof *missing);
    chat_images none = {0};
    jinja_output output = {0};
    baton_error failure = {0};
    bool ok = ((trial && missing) || error_no_memory(error)) &&
              copy_members(trial, variables, error) &&
              json_adopt(trial, "messages", json_object_new_array(), error) &&
              add_stand_ins(json_member(trial, "messages"), messages, missing, error) &&
              chat_images_show(&none, json_member(trial, "messages"),
                               &(template_quirks){.only_parts = as_parts}, error);
    if (ok && jinja_render_while(wanted, context, compiled, trial, NULL, &output, &failure))
        ok = check_words(buffer_string(&output.text), messages, missing, error);
    if (failure.status == BATON_ERROR_MEMORY || failure.status == BATON_ERROR_UNAVAILABLE) {
        *error = failure;
        ok = false;
    }
    jinja_output_free(&output);
    chat_images_free(&none);
    free(missing);
    json_object_put(trial);
    return ok;
}
