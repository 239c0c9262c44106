#include "engine/speculation/sources.h"

#include <strings.h>

#include "base/numeric.h"
#include "engine/speculation/grammar_source.h"
#include "engine/speculation/mtp.h"
#include "propose/draft.h"
#include "propose/lookup.h"
#include "propose/remote.h"

typedef struct {
    const engine_config *config;
    const baton_options *options;
    const source_context *context;
    speculator *guesser;
} opening;

static bool source_add(const opening *task, proposer *source)
{
    if (source)
        speculator_add(task->guesser, source);
    return source != NULL;
}

/* The grammar comes last, since a lookup that agrees with it cuts the text as the model does. */
static bool ngram_open(const opening *task, baton_error *error)
{
    uint32_t size = task->config->vocabulary.size;
    return (source_add(task, lookup_open_prediction(size)) &&
            source_add(task, lookup_open_history(size)) &&
            source_add(task, grammar_source_open(task->context->lock))) ||
           error_no_memory(error);
}

static bool mtp_is_present(const opening *task)
{
    return tower_guesses(&task->config->model->tower);
}

static bool mtp_source_open(const opening *task, baton_error *error)
{
    if (mtp_is_present(task))
        return source_add(task, mtp_open(task->config->model, task->context->samplers)) ||
               error_no_memory(error);
    return error_invalid(error, "spec",
                         "mtp needs a model with a multi-token prediction head, "
                         "and %s has none",
                         task->config->info.name);
}

static bool plugin_is_given(const opening *task)
{
    return task->options->spec_plugin || task->options->spec_proposer.propose;
}

static bool plugin_source_open(const opening *task, baton_error *error)
{
    const baton_options *options = task->options;
    const baton_info *info = &task->config->info;
    proposal_counters *counters = &task->guesser->counters;
    if (options->spec_plugin)
        return source_add(task, remote_open(options->spec_plugin, info->name, info->vocabulary_size,
                                            counters, error));
    return source_add(
        task, plugin_open(&(plugin_callbacks){.calls = options->spec_proposer}, counters, error));
}

static bool draft_is_given(const opening *task)
{
    return task->options->draft_model_path != NULL;
}

static bool draft_source_open(const opening *task, baton_error *error)
{
    const engine_config *config = task->config;
    backend_options whole =
        draft_backend_options(config->draft, task->options, config->draft_kv_tokens);
    whole.threads = config->info.threads;
    whole.pool = task->context->threads;
    draft_options draft = {
        .place = {config->draft, whole, config->draft_stages, config->cpu_device},
        .vocabulary_size = config->info.vocabulary_size,
        .context = config->info.context};
    return source_add(task, draft_open(&draft, error));
}

/* In the order of `auto`, which takes those that are present. */
static const struct source_kind {
    const char *name;
    bool (*is_present)(const opening *task); /* NULL when it always is. */
    bool (*open)(const opening *task, baton_error *error);
    const char *flag; /* That makes it present, or NULL. */
} kinds[] = {
    {"plugin", plugin_is_given, plugin_source_open, "spec-plugin"},
    {"ngram", NULL, ngram_open, NULL},
    {"mtp", mtp_is_present, mtp_source_open, NULL},
    {"draft", draft_is_given, draft_source_open, "model-draft"},
};

typedef struct {
    bool automatic;
    uint32_t count;
    const struct source_kind *items[COUNT_OF(kinds)];
} source_list;

static bool word_is(const char *word, size_t length, const char *name)
{
    return strlen(name) == length && strncasecmp(word, name, length) == 0;
}

static bool list_has(const source_list *list, const char *name)
{
    for (uint32_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i]->name, name) == 0)
            return true;
    }
    return false;
}

static bool list_parse(const char *text, source_list *list, baton_error *error)
{
    *list = (source_list){.automatic = !text || strcasecmp(text, "auto") == 0};
    if (list->automatic || strcasecmp(text, "off") == 0)
        return true;
    for (const char *word = text;; word++) {
        word += strspn(word, " ");
        size_t length = strcspn(word, ", ");
        const struct source_kind *kind = kinds;
        while (kind < kinds + COUNT_OF(kinds) && !word_is(word, length, kind->name))
            kind++;
        word += length;
        word += strspn(word, " ");
        if (kind == kinds + COUNT_OF(kinds) || list_has(list, kind->name) ||
            (*word && *word != ','))
            return error_invalid(error, "spec",
                                 "'%s' is not auto, off, or a list of ngram, draft, mtp and "
                                 "plugin with each at most once",
                                 text);
        list->items[list->count++] = kind;
        if (!*word)
            return true;
    }
}

/* With `off`, a source's flag may stay on the command line. */
static bool flags_check(const baton_options *options, const source_list *list, baton_error *error)
{
    for (size_t i = 0; list->count > 0 && i < COUNT_OF(kinds); i++) {
        const struct source_kind *kind = &kinds[i];
        bool listed = list_has(list, kind->name);
        if (!kind->flag || listed == kind->is_present(&(opening){.options = options}))
            continue;
        return listed ? error_invalid(error, "spec", "%s needs --%s", kind->name, kind->flag)
                      : error_invalid(error, kind->flag, "has no use unless --spec lists %s",
                                      kind->name);
    }
    return true;
}

bool sources_check(const baton_options *options, baton_error *error)
{
    source_list list;
    if (options->spec_max > BATON_MAX_PROPOSAL)
        return error_invalid(error, "spec-max", "--spec-max must be from 0 to %d",
                             BATON_MAX_PROPOSAL);
    if (!(options->spec_deadline_ms >= 0))
        return error_invalid(error, "spec-deadline-ms", "--spec-deadline-ms must be 0 or more");
    if (options->spec_plugin && options->spec_proposer.propose)
        return error_invalid(error, "spec-plugin", "give a socket or callbacks, not both");
    return list_parse(options->spec, &list, error) && flags_check(options, &list, error);
}

bool sources_want_mtp(const baton_options *options)
{
    source_list list;
    return list_parse(options->spec, &list, NULL) &&
           (list.automatic ? options->spec_max > 0 : list_has(&list, "mtp"));
}

bool sources_want_draft(const baton_options *options)
{
    source_list list;
    return options->draft_model_path && list_parse(options->spec, &list, NULL) &&
           (list.automatic || list_has(&list, "draft"));
}

bool sources_open(const source_context *context, speculator *guesser, baton_error *error)
{
    opening task = {context->config, context->options, context, guesser};
    source_list list;
    bool ready = list_parse(context->options->spec, &list, error);
    for (size_t i = 0; list.automatic && i < COUNT_OF(kinds); i++) {
        if (!kinds[i].is_present || kinds[i].is_present(&task))
            list.items[list.count++] = &kinds[i];
    }
    for (uint32_t i = 0; ready && i < list.count; i++)
        ready = list.items[i]->open(&task, error);
    return ready;
}
