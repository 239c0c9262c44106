#include "hub/ollama.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "format/gguf.h"
#include "hub/disk.h"
#include "hub/settings.h"
#include "model/vision/projector.h"

#define LAYER "application/vnd.ollama.image."
#define DIGEST_PREFIX "sha256:"
#define DIGEST_DIGITS 64

typedef struct {
    char name[sizeof((local_model *)0)->name];
    char root[PATH_MAX];
    char path[PATH_MAX];
} manifest;

/* Returning false ends the walk. */
typedef bool manifest_visitor(const manifest *item, void *context);

/* ---- Names ---- */

static const char *skip_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

/* As `ollama list` shows it. */
static const char *shorten(const char *name)
{
    name = skip_prefix(skip_prefix(name, "registry.ollama.ai/"), "ollama.com/");
    return skip_prefix(name, "library/");
}

static bool is_named(const manifest *item, const char *name)
{
    char wanted[sizeof item->name];
    name = shorten(name);
    const char *slash = strrchr(name, '/');
    snprintf(wanted, sizeof wanted, "%s%s", name,
             strchr(slash ? slash : name, ':') ? "" : ":latest");
    return strcasecmp(item->name, wanted) == 0 ||
           strcasecmp(skip_prefix(item->name, "hf.co/"), wanted) == 0;
}

/* ---- Walking the store ---- */

static bool walk_tree(const char *root, const char *tree, manifest_visitor *visit, void *context)
{
    buffer pattern = {0};
    for (const char *at = root; *at; at++)
        buffer_printf(&pattern, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    buffer_printf(&pattern, "/%s/*/*/*/*", tree);
    glob_t paths = {0};
    bool going = true;
    bool any = !pattern.failed && glob(pattern.bytes, 0, NULL, &paths) == 0;
    for (size_t i = 0; any && going && i < paths.gl_pathc; i++) {
        manifest item;
        const char *path = paths.gl_pathv[i], *place = strstr(path + strlen(root), tree);
        snprintf(item.root, sizeof item.root, "%s", root);
        snprintf(item.path, sizeof item.path, "%s", path);
        snprintf(item.name, sizeof item.name, "%s", place ? shorten(place + strlen(tree) + 1) : "");
        char *tag = strrchr(item.name, '/');
        if (!tag)
            continue;
        *tag = ':';
        going = visit(&item, context);
    }
    globfree(&paths);
    buffer_free(&pattern);
    return going;
}

/* In the order in which Ollama looks. False if the visitor ended it. */
static bool walk(manifest_visitor *visit, void *context)
{
    arena memory = {0};
    const char *roots[2];
    settings_ollama_stores(&memory, roots);
    bool going = true;
    for (size_t i = 0; going && i < COUNT_OF(roots); i++)
        going = !roots[i] || (walk_tree(roots[i], "manifests-v2", visit, context) &&
                              walk_tree(roots[i], "manifests", visit, context));
    arena_free(&memory);
    return going;
}

/* ---- Reading a manifest ---- */

static bool blob_path(const manifest *item, const json_object *layer, char path[PATH_MAX],
                      baton_error *error)
{
    const char *digest = json_member_string(layer, "digest");
    const char *hex = digest ? skip_prefix(digest, DIGEST_PREFIX) : "";
    if (strspn(hex, "0123456789abcdef") != DIGEST_DIGITS || hex[DIGEST_DIGITS])
        return error_set(error, BATON_ERROR_MODEL, "%s: a digest is malformed", item->path);
    return path_format(path, error, "%s/blobs/sha256-%s", item->root, hex);
}

/* The first item of `list` whose member `key` is `value`, and how many there are. */
static json_object *find_item(const json_object *list, const char *key, const char *value,
                              size_t *count)
{
    json_object *first = NULL;
    *count = 0;
    for (size_t i = 0;
         json_object_is_type(list, json_type_array) && i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        const char *text = json_member_string(item, key);
        if (text && strcmp(text, value) == 0 && ++*count == 1)
            first = item;
    }
    return first;
}

/* A tag may stand for several manifests, one for each format of the weights. */
static json_object *manifest_read(const manifest *item, baton_error *error)
{
    size_t count;
    json_object *outer = json_read_object(item->path, error);
    json_object *choice = find_item(json_member(outer, "manifests"), "format", "gguf", &count);
    if (!choice)
        return outer;
    char path[PATH_MAX];
    json_object *inner =
        blob_path(item, choice, path, error) ? json_read_object(path, error) : NULL;
    json_object_put(outer);
    return inner;
}

/* `projector` may be NULL, and becomes empty if there is none. */
static bool weights_find(const manifest *item, char path[PATH_MAX], char *projector,
                         baton_error *error)
{
    json_object *content = manifest_read(item, error);
    if (!content)
        return false;
    size_t count;
    json_object *layers = json_member(content, "layers"), *weights;
    bool ok;
    if (find_item(layers, "mediaType", LAYER "adapter", &count) && count > 1)
        ok = error_set(error, BATON_ERROR_UNSUPPORTED, "it has more than one LoRA adapter");
    else if (!(weights = find_item(layers, "mediaType", LAYER "model", &count)) || count > 1)
        ok = error_set(error, BATON_ERROR_UNSUPPORTED, "its weights are not one GGUF file");
    else
        ok = blob_path(item, weights, path, error);
    json_object *eyes = find_item(layers, "mediaType", LAYER "projector", &count);
    if (projector)
        projector[0] = 0;
    if (ok && projector && eyes && vision_suits_file(path))
        ok = blob_path(item, eyes, projector, error);
    json_object_put(content);
    return ok;
}

/* ---- What the Modelfile said ---- */

static bool layer_read(const manifest *item, const json_object *layer, buffer *bytes,
                       baton_error *error)
{
    char path[PATH_MAX];
    if (!blob_path(item, layer, path, error) || !file_read(path, bytes, error))
        return false;
    const char *text = buffer_string(bytes);
    return (strlen(text) == bytes->length &&
            utf8_valid_length(text, bytes->length) == bytes->length) ||
           error_set(error, BATON_ERROR_MODEL, "%s: is not UTF-8 text", path);
}

static bool text_keep(const char *text, const char **slot, arena *memory, baton_error *error)
{
    *slot = text && *text ? arena_copy(memory, text, strlen(text)) : NULL;
    return *slot || !text || !*text || error_no_memory(error);
}

static bool config_read(modelfile *file, json_object *config, arena *memory, baton_error *error)
{
    return text_keep(json_member_string(config, "renderer"), &file->renderer, memory, error);
}

/* Of two layers of one type, the later counts. */
static bool layer_apply(const manifest *item, const json_object *layer, const char *type,
                        modelfile *file, arena *memory, baton_error *error)
{
    const struct {
        const char *type;
        const char **text;
        bool (*read)(modelfile *file, json_object *json, arena *memory, baton_error *error);
    } kinds[] = {
        {LAYER "template", .text = &file->template},
        {LAYER "prompt", .text = &file->template},
        {LAYER "system", .text = &file->preamble.system},
        {LAYER "params", .read = modelfile_read_parameters},
        {LAYER "messages", .read = modelfile_read_messages},
        {"config", .read = config_read},
    };
    if (type && strcmp(type, LAYER "adapter") == 0) {
        char path[PATH_MAX];
        return blob_path(item, layer, path, error) &&
               text_keep(path, &file->adapter, memory, error);
    }
    for (size_t i = 0; type && i < COUNT_OF(kinds); i++) {
        if (strcmp(type, kinds[i].type) != 0)
            continue;
        buffer bytes = {0};
        json_object *json = NULL;
        bool ok = layer_read(item, layer, &bytes, error);
        if (ok && !kinds[i].read)
            ok = text_keep(bytes.bytes, kinds[i].text, memory, error);
        else if (ok && !json_parse(buffer_string(&bytes), bytes.length, &json, error))
            ok = error_set(error, BATON_ERROR_MODEL, "its %s layer is not JSON: %.800s",
                           skip_prefix(type, LAYER), error->message);
        else if (ok)
            ok = kinds[i].read(file, json, memory, error);
        json_object_put(json);
        buffer_free(&bytes);
        return ok;
    }
    return true;
}

static bool modelfile_find(const manifest *item, modelfile *file, arena *memory, baton_error *error)
{
    json_object *content = manifest_read(item, error);
    json_object *config = json_member(content, "config"), *layers = json_member(content, "layers");
    const char *digest = json_member_string(config, "digest");
    bool ok = content &&
              (!digest || !*digest || layer_apply(item, config, "config", file, memory, error));
    for (size_t i = 0;
         ok && json_object_is_type(layers, json_type_array) && i < json_object_array_length(layers);
         i++) {
        json_object *layer = json_object_array_get_idx(layers, i);
        ok = layer_apply(item, layer, json_member_string(layer, "mediaType"), file, memory, error);
    }
    json_object_put(content);
    return ok;
}

bool ollama_read_own_template(const char *path, const char **source, arena *memory,
                              baton_error *error)
{
    gguf_file weights;
    slice text = {0};
    if (!gguf_open(&weights, path, error))
        return false;
    gguf_text(gguf_find(&weights, "tokenizer.chat_template"), 0, &text);
    *source = text.length > 0 ? arena_copy(memory, text.bytes, text.length) : NULL;
    gguf_close(&weights);
    return *source || text.length == 0 || error_no_memory(error);
}

/* ---- Finding and listing ---- */

typedef struct {
    const char *name;
    manifest found;
} search;

static bool search_visit(const manifest *item, void *context)
{
    search *own = context;
    own->found = *item;
    return !is_named(item, own->name);
}

static bool search_run(search *own, baton_error *error)
{
    return !walk(search_visit, own) ||
           error_set(error, BATON_ERROR_IO, "%s: Ollama has no such model", own->name);
}

bool ollama_has(const char *name)
{
    return !walk(search_visit, &(search){.name = name});
}

bool ollama_find(const char *name, hub_model *found, baton_error *error)
{
    search own = {.name = name};
    if (!search_run(&own, error))
        return false;
    snprintf(found->name, sizeof found->name, "%.199s", own.found.name);
    return weights_find(&own.found, found->path, found->projector_path, error) ||
           error_context(error, "Ollama's %s", own.found.name);
}

bool ollama_read_modelfile(const char *name, modelfile *file, arena *memory, baton_error *error)
{
    search own = {.name = name};
    if (!search_run(&own, error))
        return false;
    return modelfile_find(&own.found, file, memory, error) ||
           error_context(error, "Ollama's %s", own.found.name);
}

bool ollama_find_adapter(const char *name, char path[PATH_MAX], baton_error *error)
{
    search own = {.name = name};
    if (!search_run(&own, error))
        return false;
    size_t count;
    json_object *content = manifest_read(&own.found, error);
    json_object *layer =
        find_item(json_member(content, "layers"), "mediaType", LAYER "adapter", &count);
    path[0] = 0;
    bool ok = content && (!layer || blob_path(&own.found, layer, path, error));
    json_object_put(content);
    return ok || error_context(error, "Ollama's %s", own.found.name);
}

static bool list_visit(const manifest *item, void *context)
{
    local_models *models = context;
    for (size_t i = 0; i < models->count; i++) {
        if (strcasecmp(models->items[i].name, item->name) == 0)
            return true;
    }
    char path[PATH_MAX];
    struct stat status = {0};
    local_model model = {.store = "Ollama"};
    model.unsupported = !weights_find(item, path, NULL, NULL) || !file_exists(path);
    model.bytes = model.unsupported ? 0 : disk_size(path);
    model.modified_at = stat(item->path, &status) == 0 ? status.st_mtime : 0;
    memcpy(model.name, item->name, sizeof model.name);
    return local_models_add(models, &model, NULL);
}

bool ollama_list(local_models *models, baton_error *error)
{
    return walk(list_visit, models) || error_no_memory(error);
}
