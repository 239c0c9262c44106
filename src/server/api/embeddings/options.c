#include <math.h>
#include <strings.h>

#include "base/numeric.h"
#include "server/api/common/settings/settings.h"
#include "server/api/embeddings/batch.h"

#define MAX_NAME_BYTES 256
#define MAX_INSTRUCTION_BYTES 65536

static const unsupported_field unsupported[] = {
    {"embed_dtype", "\"float32\"", ""},
    {"endianness", "\"native\"|\"little\"", ""},
    {"padding", "false|\"do_not_pad\"", ""},
    {"chat_template_kwargs", "{}", " here"},
    {"late_chunking", "false", ""},
    {"return_multivector", "false", "; see --pooling none"},
};

/* ---- Cutting ---- */

bool batch_read_limit(field at, uint32_t *limit)
{
    int64_t value = 0;
    if (!field_integer(at, -1, INT32_MAX, &value))
        return false;
    if (value > 0 && (*limit == 0 || value < *limit))
        *limit = (uint32_t)value;
    return true;
}

/* A boolean, or as Cohere has it, the side to cut. */
static bool read_truncate(field at, embed_batch *batch, bool *cuts)
{
    if (!at.value)
        return true;
    batch->params.cut_start = field_is_word(at, "start");
    if (field_is_bool(at))
        *cuts = field_is_true(at);
    else if (batch->params.cut_start || field_is_word(at, "end") || field_is_word(at, "none"))
        *cuts = !field_is_word(at, "none");
    else
        return field_refuse(at, "must be a boolean, \"END\", \"START\" or \"NONE\"");
    batch->forbids_cuts = !*cuts;
    return true;
}

static bool read_side(field at, baton_embed_params *params)
{
    if (!at.value)
        return true;
    params->cut_start = field_is_word(at, "left");
    return params->cut_start || field_is_word(at, "right") ||
           field_refuse(at, "must be \"left\" or \"right\"");
}

static bool read_cutting(embed_batch *batch, bool cuts)
{
    const field *body = &batch->call->body;
    baton_embed_params *params = &batch->params;
    int64_t limit = 0;
    if (!read_truncate(field_member(body, "truncation"), batch, &cuts) ||
        !read_truncate(field_member(body, "truncate"), batch, &cuts) ||
        !read_side(field_member(body, "truncation_direction"), params) ||
        !read_side(field_member(body, "truncation_side"), params) ||
        !field_integer(field_member(body, "truncate_prompt_tokens"), -1, INT32_MAX, &limit))
        return false;
    params->truncate_to = limit > 0 ? (uint32_t)limit : cuts || limit < 0 ? UINT32_MAX : 0;
    return batch_read_limit(field_member(body, "max_tokens_per_doc"), &params->max_input_tokens) &&
           batch_read_limit(field_member(body, "max_tokens_per_query"), &params->max_query_tokens);
}

/* ---- Normalising ---- */

/* Of two names for it, the later wins. */
static bool read_norm(embed_batch *batch, double usual)
{
    static const char *const switches[] = {"normalized", "activation", "use_activation",
                                           "normalize"};
    const field *body = &batch->call->body;
    if (isnan(usual) || batch->call->loaded->model.info->pooling == BATON_POOLING_NONE)
        usual = batch->params.normalise ? NORM_EUCLIDEAN : NORM_NONE;
    field number = field_member(body, "embd_normalize");
    int64_t norm = 0;
    if (!field_integer(number, NORM_NONE, EMBEDDING_MAX_NORM, &norm))
        return false;
    batch->norm = number.value ? (double)norm : usual;
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        field given = field_member(body, switches[i]);
        bool normalizes = false;
        if (!field_bool(given, &normalizes))
            return false;
        if (given.value)
            batch->norm = normalizes ? NORM_EUCLIDEAN : NORM_NONE;
    }
    return true;
}

/* ---- Prompts ---- */

/* What the protocols and the models call the two sides of a search. A model's prompts are tried in
 * this order, which starts as that of sentence-transformers does. */
static const char *const roles[][7] = {
    {"query", "search_query", "retrieval.query", "retrieval_query"},
    {"document", "passage", "corpus", "search_document", "retrieval.passage", "retrieval_document"},
};

static const char *const *role_of(const char *name)
{
    for (size_t role = 0; role < COUNT_OF(roles); role++) {
        for (const char *const *alias = roles[role]; *alias; alias++) {
            if (strcasecmp(*alias, name) == 0)
                return roles[role];
        }
    }
    return NULL;
}

static const char *prompt_named(const baton_engine *engine, const char *name)
{
    size_t count;
    const baton_input_prompt *prompts = baton_input_prompts(engine, &count);
    const char *found = NULL;
    for (size_t i = 0; i < count; i++) {
        if (found ? strcmp(prompts[i].name, name) == 0 : strcasecmp(prompts[i].name, name) == 0)
            found = prompts[i].text;
    }
    return found;
}

/* sentence-transformers saves an empty "document" beside a model's own "passage". */
static const char *prompt_for(const baton_engine *engine, const char *name)
{
    const char *found = prompt_named(engine, name);
    for (const char *const *alias = role_of(name); alias && *alias && !(found && *found); alias++) {
        const char *other = prompt_named(engine, *alias);
        found = other ? other : found;
    }
    return found;
}

static bool refuse_prompt(const baton_engine *engine, field at)
{
    size_t count;
    const baton_input_prompt *prompts = baton_input_prompts(engine, &count);
    buffer names = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&names, "%s'%s'", i ? ", " : "", prompts[i].name);
    field_fill_error(at, "is none of this model's prompts; it has %s",
                     count ? buffer_string(&names) : "none");
    buffer_free(&names);
    return false;
}

/* `input_type` and `task` say what the texts are, which to a model with no such prompt is nothing.
 * `prompt_name` asks for one that must exist. */
static bool read_prompt(embed_batch *batch)
{
    const field *body = &batch->call->body;
    const baton_engine *engine = batch->call->loaded->model.engine;
    field named = field_member(body, "prompt_name");
    const char *kind = NULL, *name = NULL;
    if (!field_name(field_member(body, "task"), MAX_NAME_BYTES, &kind) ||
        !field_name(field_member(body, "input_type"), MAX_NAME_BYTES, &kind) ||
        !field_name(named, MAX_NAME_BYTES, &name))
        return false;
    if (name && *name) {
        batch->params.prompt = prompt_named(engine, name);
        if (batch->params.prompt)
            return true;
        if (!role_of(name))
            return refuse_prompt(engine, named);
        kind = name;
    }
    batch->params.prompt = kind ? prompt_for(engine, kind) : NULL;
    return true;
}

/* ---- Starting ---- */

static embed_batch *start(exchange *call, batch_defaults defaults)
{
    embed_batch *batch = arena_alloc(&call->request.memory, 1, sizeof *batch);
    if (!batch) {
        error_no_memory(&call->error);
        return NULL;
    }
    batch->call = call;
    baton_embed_params_init(call->loaded->model.engine, &batch->params);
    batch->params.tenant = call->request.params.tenant;
    batch->params.monitor = call->request.params.monitor;
    batch->params.adapters = call->request.params.adapters;
    batch->params.adapter_count = call->request.params.adapter_count;
    bool ok = settings_refuse(&call->body, unsupported, COUNT_OF(unsupported)) &&
              read_cutting(batch, defaults.cuts) && read_norm(batch, defaults.norm) &&
              read_prompt(batch) &&
              field_name(field_member(&call->body, "instruction"), MAX_INSTRUCTION_BYTES,
                         &batch->params.instruction);
    return ok ? batch : NULL;
}

embed_batch *batch_start(exchange *call, batch_defaults defaults)
{
    embed_batch *batch = start(call, defaults);
    const field *body = &call->body;
    bool adds_special = true;
    if (!batch || !field_bool(field_member(body, "add_special_tokens"), &adds_special) ||
        !batch_read_limit(field_member(body, "output_dimension"), &batch->params.dimensions) ||
        !batch_read_limit(field_member(body, "dimensions"), &batch->params.dimensions))
        return NULL;
    batch->params.omit_special = !adds_special;
    return batch;
}

embed_batch *batch_start_ranking(exchange *call, batch_defaults defaults, const baton_input *query)
{
    static const unsupported_field unframed = {"add_special_tokens", "true", " for a pair"};
    embed_batch *batch = settings_refuse(&call->body, &unframed, 1) ? start(call, defaults) : NULL;
    if (batch)
        batch->params.query = query;
    return batch;
}

bool batch_check_pooled(const embed_batch *batch)
{
    return batch->call->loaded->model.info->pooling != BATON_POOLING_NONE ||
           error_invalid(&batch->call->error, NULL,
                         "as with --pooling none, each token has a vector, which this route cannot "
                         "carry; use /embedding or /embed_all, or another --pooling");
}
