#include "model/family.h"

#include "base/numeric.h"

static const family *const families[] = {&llama_family, &mistral_family, &qwen2_family,
                                         &qwen3_family};

/* A key that is present and null keeps its null: that is how a config turns a default off. */
static bool add_defaults(source *files, const char *text)
{
    json_object *defaults = source_need(files, json_tokener_parse(text));
    if (!defaults)
        return false;
    json_object_iter member;
    json_object_object_foreachC(
        defaults, member) if (!json_object_object_get_ex(files->settings, member.key, NULL))
        source_set(files, member.key, json_object_get(member.val));
    json_object_put(defaults);
    return !files->failed;
}

const family *family_choose(source *files)
{
    buffer known = {0};
    const family *chosen = NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *architecture = source_name(files, families[i]->architecture);
        if (!architecture)
            continue;
        buffer_printf(&known, "%s%s", known.length ? ", " : "", architecture);
        if (strcmp(architecture, files->architecture) == 0)
            chosen = families[i];
    }
    if (!chosen)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its architecture is \"%.80s\", and baton runs %s", files->architecture,
                    buffer_string(&known));
    buffer_free(&known);
    return chosen && (files->is_gguf || add_defaults(files, chosen->config_defaults)) ? chosen
                                                                                      : NULL;
}
