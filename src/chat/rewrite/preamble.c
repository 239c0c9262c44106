#include "chat/rewrite/preamble.h"

#include "base/json_reader.h"
#include "chat/formats/marked.h"
#include "chat/rewrite/history.h"

static bool add_example(json_object *messages, chat_example example, baton_error *error)
{
    buffer text = {0};
    buffer_printf(&text, "%c%s%c", MARK_OPEN, example.content, MARK_CLOSE);
    json_object *added = json_object_new_object();
    bool ok = json_adopt(messages, NULL, added, error) &&
              json_adopt(added, "role", jinja_trust(json_object_new_string(example.role)), error) &&
              json_adopt(added, "content", json_string_of(&text), error);
    buffer_free(&text);
    return ok;
}

static bool add_range(json_object *joined, json_object *messages, size_t start, size_t end,
                      baton_error *error)
{
    for (size_t i = start; i < end; i++) {
        if (!json_adopt(joined, NULL, json_object_get(json_object_array_get_idx(messages, i)),
                        error))
            return false;
    }
    return true;
}

json_object *preamble_insert(const chat_preamble *preamble, json_object *messages,
                             baton_error *error)
{
    size_t count = json_object_array_length(messages), systems = 0;
    while (systems < count && history_is_system(json_object_array_get_idx(messages, systems)))
        systems++;
    json_object *joined = json_object_new_array();
    bool ok = (joined || error_no_memory(error)) && add_range(joined, messages, 0, systems, error);
    if (ok && systems == 0 && preamble->system)
        ok = add_example(joined, (chat_example){"system", preamble->system}, error);
    for (size_t i = 0; ok && i < preamble->example_count; i++)
        ok = add_example(joined, preamble->examples[i], error);
    if (ok && add_range(joined, messages, systems, count, error))
        return joined;
    json_object_put(joined);
    return NULL;
}
