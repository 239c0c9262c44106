/* GET /v1/models and /v1/models/{id}. Anthropic's clients ask at the same paths, so a reply holds
 * their members too. */
#include "base/clock.h"
#include "base/json_writer.h"
#include "server/api/common/model_choice.h"
#include "server/api/common/reply_json.h"
#include "server/api/openai/openai.h"

static void write_anthropic_members(buffer *out, const catalog_entry *entry, const char *name)
{
    json_write_string(out, "type", "model");
    json_write_string(out, "display_name", name);
    reply_write_date(out, "created_at", entry->listed_at * SECOND_NS);
    json_write_string(out, "lifecycle", "active");
    json_write_integer(out, "max_input_tokens", entry->info->context);
    json_write_integer(out, "max_tokens", entry->info->context);
}

static void write_texts(buffer *out, const char *key, const text_list *texts)
{
    json_open_array(out, key);
    for (size_t i = 0; i < texts->count; i++)
        json_write_string(out, NULL, texts->items[i]);
    json_close_array(out);
}

void openai_write_model(buffer *out, const char *key, const catalog_entry *entry, const char *name)
{
    const baton_info *info = entry->info;
    json_open_object(out, key);
    json_write_string(out, "id", name);
    write_texts(out, "aliases", name == entry->name ? &entry->source->aliases : &(text_list){0});
    if (name != entry->name)
        json_write_string(out, "parent", entry->name);
    write_texts(out, "tags", &entry->source->tags);
    json_write_string(out, "object", "model");
    json_write_integer(out, "created", entry->listed_at);
    json_write_string(out, "owned_by", "baton");
    json_write_integer(out, "max_model_len", info->context);
    write_anthropic_members(out, entry, name);
    json_open_object(out, "meta");
    json_write_string(out, "purpose", model_purpose_name(info->purpose));
    json_write_integer(out, "n_ctx", info->context);
    json_write_integer(out, "n_ctx_train", info->trained_context);
    json_write_integer(out, "n_vocab", info->vocabulary_size);
    json_write_integer(out, "n_params", (int64_t)info->parameters);
    json_write_integer(out, "size", (int64_t)info->weight_bytes);
    json_write_string(out, "ftype", info->weight_type);
    if (info->purpose == BATON_PURPOSE_EMBED)
        json_write_integer(out, "n_embd", info->dimensions);
    json_close_object(out);
    json_close_object(out);
}

/* llama-server's second list, where its clients look for what a model can do. */
static void write_capabilities(catalog *models, buffer *out)
{
    static const char *const purposes[] = {[BATON_PURPOSE_GENERATE] = "completion",
                                           [BATON_PURPOSE_EMBED] = "embedding",
                                           [BATON_PURPOSE_RERANK] = "rerank",
                                           [BATON_PURPOSE_TRANSCRIBE] = "transcription"};
    json_open_array(out, "models");
    for (model_walk walk = {.models = models}; model_walk_next(&walk);) {
        const catalog_entry *entry = walk.entry;
        json_open_object(out, NULL);
        json_write_string(out, "name", walk.name);
        json_write_string(out, "model", walk.name);
        json_open_array(out, "capabilities");
        json_write_string(out, NULL, purposes[entry->info->purpose]);
        if (entry->info->reads_images)
            json_write_string(out, NULL, "multimodal");
        json_close_array(out);
        json_close_object(out);
    }
    json_close_array(out);
}

bool openai_list_models(exchange *call)
{
    const char *last = NULL;
    json_open_object(&call->out, NULL);
    json_write_string(&call->out, "object", "list");
    json_open_array(&call->out, "data");
    for (model_walk walk = {.models = call->models}; model_walk_next(&walk); last = walk.name)
        openai_write_model(&call->out, NULL, walk.entry, walk.name);
    json_close_array(&call->out);
    write_capabilities(call->models, &call->out);
    json_write_bool(&call->out, "has_more", false);
    json_write_string(&call->out, "first_id", catalog_at(call->models, 0)->name);
    json_write_string(&call->out, "last_id", last);
    json_close_object(&call->out);
    return true;
}

bool openai_show_model(exchange *call)
{
    const catalog_entry *entry = model_by_name(call, call->path_tail);
    if (entry)
        openai_write_model(&call->out, NULL, entry,
                           call->adapter ? call->adapter->name : entry->name);
    return entry != NULL;
}
