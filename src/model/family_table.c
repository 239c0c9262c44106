#include "model/family_table.h"

#include "base/numeric.h"

static const family *const families[] = {
#define FAMILY(name) &name##_family,
#include "model/families/list.h"
#undef FAMILY
};

/* Its usual name and then its others, some of which are NULL. */
static const char *name_at(const family *candidate, const source *files, size_t index)
{
    if (index == 0)
        return source_name(files, candidate->architecture);
    return files->is_gguf ? NULL : candidate->other_model_types[index - 1];
}

static const family *find_family(source *files)
{
    buffer known = {0};
    const family *chosen = NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (size_t index = 0; index <= FAMILY_MAX_OTHER_TYPES; index++) {
            const char *name = name_at(families[i], files, index);
            if (name)
                buffer_printf(&known, "%s%s", known.length ? ", " : "", name);
            if (name && !files->is_adapter && strcmp(name, files->architecture) == 0)
                chosen = families[i];
        }
    }
    if (files->is_adapter)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "is a LoRA adapter; give it with --lora, beside its base model, which must be "
                    "one of %s",
                    buffer_string(&known));
    else if (!chosen)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its architecture is \"%.80s\", and baton runs %s", files->architecture,
                    buffer_string(&known));
    buffer_free(&known);
    return chosen;
}

const family *family_choose(source *files)
{
    const family *chosen = find_family(files);
    if (!chosen)
        return NULL;
    const char *defaults =
        source_name(files, NAMES(chosen->config_defaults, chosen->gguf_defaults));
    return !defaults || source_add_defaults(files, defaults) ? chosen : NULL;
}

bool family_covers(const family *chosen, const char *architecture)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *name = families[i]->architecture.gguf;
        if (name && strcmp(name, architecture) == 0 && strcmp(families[i]->name, chosen->name) == 0)
            return true;
    }
    return false;
}
