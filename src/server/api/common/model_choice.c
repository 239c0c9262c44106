#include "server/api/common/model_choice.h"

#include "base/numeric.h"
#include "base/os/search.h"

#define MAX_PREFIXES 4

const char *model_purpose_name(baton_purpose purpose)
{
    static const char *const names[] = {[BATON_PURPOSE_GENERATE] = "generate",
                                        [BATON_PURPOSE_EMBED] = "embed",
                                        [BATON_PURPOSE_RERANK] = "rerank",
                                        [BATON_PURPOSE_TRANSCRIBE] = "transcribe"};
    return names[purpose];
}

bool model_walk_next(model_walk *walk)
{
    while (walk->entry && walk->next_adapter < walk->entry->source->adapters.count) {
        walk->name = walk->entry->source->adapters.items[walk->next_adapter++].name;
        if (walk->name)
            return true;
    }
    walk->entry = catalog_at(walk->models, walk->next_entry++);
    walk->name = walk->entry ? walk->entry->name : NULL;
    walk->next_adapter = 0;
    return walk->entry != NULL;
}

catalog_entry *model_by_name(exchange *call, const char *name)
{
    catalog_entry *entry = catalog_find(call->models, name);
    if (entry) {
        call->adapter = adapter_list_find(entry->source->adapters, name);
        return entry;
    }
    buffer names = {0};
    for (model_walk walk = {.models = call->models}; model_walk_next(&walk);)
        buffer_printf(&names, "%s'%s'", names.length ? ", " : "", walk.name);
    call->status = HTTP_NOT_FOUND;
    error_fill(&call->error, BATON_ERROR_INVALID, "model",
               "there is no model '%.200s', and no request starts a download; there is %s", name,
               buffer_string(&names));
    buffer_free(&names);
    return NULL;
}

/* Older Ollama clients say `name`. NULL when none is given. */
static const char *name_asked(const exchange *call)
{
    const char *names[] = {call->model_in_path, json_member_string(call->body.value, "model"),
                           call->model_query, json_member_string(call->body.value, "name")};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (names[i] && names[i][0])
            return names[i];
    }
    return NULL;
}

static catalog_entry *choose(exchange *call, route_need need)
{
    const char *name = name_asked(call);
    if (name && catalog_has_several(call->models))
        return model_by_name(call, name);
    baton_purpose purpose = need < NEEDS_ANY_MODEL ? (baton_purpose)need : BATON_PURPOSE_GENERATE;
    catalog_entry *entry;
    for (size_t i = 0; (entry = catalog_at(call->models, i)); i++) {
        if (entry->info->purpose == purpose)
            return entry;
    }
    /* With none that suits, the refusal says what is wrong with the first. */
    return catalog_at(call->models, 0);
}

/* Their weights are not published, so whatever answers to these names has other ids. */
static bool is_closed_model(const char *name)
{
    static const char *const patterns[] = {"text-embedding-ada-*",
                                           "text-embedding-3*",
                                           "text-similarity-*",
                                           "text-search-*",
                                           "text-davinci-*",
                                           "code-davinci-*",
                                           "davinci",
                                           "davinci[-:][0f]*",
                                           "babbage",
                                           "babbage[-:][0f]*",
                                           "gpt-[3-9]*",
                                           "chatgpt-*",
                                           "o[1-9]",
                                           "o[1-9]-*"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (pattern_matches_any_case(patterns[i], name))
            return true;
    }
    return false;
}

/* What follows a provider's prefix, or NULL. No other word is skipped: Cerebras-GPT-6.7B and
 * Marco-o1 are open models. */
static const char *provider_skip(const char *name)
{
    if (pattern_matches_any_case("azure[-_.]*", name) ||
        pattern_matches_any_case("openai[-_.]*", name))
        return strpbrk(name, "-_.") + 1;
    return strchr(name, ':') ? strchr(name, ':') + 1 : NULL;
}

bool model_allows_ids(const exchange *call, field ids)
{
    const char *name = name_asked(call);
    if (name && strrchr(name, '/'))
        name = strrchr(name, '/') + 1;
    for (int skipped = 0; name && skipped <= MAX_PREFIXES; skipped++, name = provider_skip(name)) {
        if (is_closed_model(name))
            return field_refuse(ids,
                                "holds token ids for OpenAI's %.100s, which mean something else to "
                                "the model that is served; send text",
                                name);
    }
    return true;
}

static bool is_chosen(const exchange *call, const catalog_entry *entry)
{
    return entry == call->entry || catalog_twin(call->models, entry) == call->entry;
}

bool model_owns_ids(const exchange *call, field ids)
{
    const char *name = name_asked(call);
    return model_allows_ids(call, ids) &&
           (!name || is_chosen(call, catalog_find(call->models, name)) ||
            field_refuse(ids, "holds token ids for %.100s, but %.100s is served; send text", name,
                         call->entry->name));
}

bool model_choose(exchange *call, route_need need)
{
    call->entry = choose(call, need);
    if (need == NEEDS_EMBEDDER && catalog_twin(call->models, call->entry))
        call->entry = catalog_twin(call->models, call->entry);
    if (!call->entry || need == NEEDS_A_NAME)
        return call->entry != NULL;
    if (need == NEEDS_GENERATOR && !chat_check_purpose(call->entry->info, &call->error))
        return false;
    call->only_looks = need == NEEDS_A_LOOK || need == NEEDS_FACTS;
    call->loaded = call->only_looks ? catalog_peek(call->entry) : NULL;
    if (!call->loaded && need != NEEDS_A_LOOK)
        call->loaded = catalog_acquire(call->entry, call->socket, &call->error);
    if (call->loaded || need != NEEDS_A_LOOK)
        return call->loaded != NULL;
    call->status = HTTP_NOT_FOUND;
    return error_invalid(&call->error, "model", "%s is not loaded", call->entry->name);
}
