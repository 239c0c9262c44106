/* GET /v1/models and /v1/models/{id}. Anthropic's clients ask at the same paths, so a reply holds
 * their members too. */
#include "base/clock.h"
#include "base/json_writer.h"
#include "server/api/common/model_choice.h"
#include "server/api/common/reply_json.h"
#include "server/api/openai/openai.h"

static void write_anthropic_members(buffer *out, const catalog_entry *entry)
{
    json_write_string(out, "type", "model");
    json_write_string(out, "display_name", entry->name);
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

void openai_write_model(buffer *out, const char *key, const catalog_entry *entry)
{
    const baton_info *info = entry->info;
    json_open_object(out, key);
    json_write_string(out, "id", entry->name);
    write_texts(out, "aliases", &entry->source->aliases);
    write_texts(out, "tags", &entry->source->tags);
    json_write_string(out, "object", "model");
    json_write_integer(out, "created", entry->listed_at);
    json_write_string(out, "owned_by", "baton");
    json_write_integer(out, "max_model_len", info->context);
    write_anthropic_members(out, entry);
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
    const catalog_entry *entry;
    json_open_array(out, "models");
    for (size_t i = 0; (entry = catalog_at(models, i)); i++) {
        json_open_object(out, NULL);
        json_write_string(out, "name", entry->name);
        json_write_string(out, "model", entry->name);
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
    size_t count = 0;
    json_open_object(&call->out, NULL);
    json_write_string(&call->out, "object", "list");
    json_open_array(&call->out, "data");
    for (const catalog_entry *entry; (entry = catalog_at(call->models, count)); count++)
        openai_write_model(&call->out, NULL, entry);
    json_close_array(&call->out);
    write_capabilities(call->models, &call->out);
    json_write_bool(&call->out, "has_more", false);
    json_write_string(&call->out, "first_id", catalog_at(call->models, 0)->name);
    json_write_string(&call->out, "last_id", catalog_at(call->models, count - 1)->name);
    json_close_object(&call->out);
    return true;
}

bool openai_show_model(exchange *call)
{
    const catalog_entry *entry = model_by_name(call, call->path_tail);
    if (entry)
        openai_write_model(&call->out, NULL, entry);
    return entry != NULL;
}
