#include "model/source/adapter.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/numeric.h"
#include "format/safetensors.h"
#include "model/source/peft_config.h"

#define PEFT_PREFIX "base_model.model."
#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"
#define MAX_FACTOR_SIDE (1 << 24)

/* ---- Names ---- */

const char *adapter_key(const char *module)
{
    static const char *const wrappers[] = {
        "model.",      "language_model.", "text_model.", "transformer.", "backbone.",
        "auto_model.", "bert.",           "roberta.",    "distilbert.",  "mpnet."};
    for (size_t i = 0; i < COUNT_OF(wrappers);) {
        size_t length = strlen(wrappers[i]);
        bool is_wrapped = strncmp(module, wrappers[i], length) == 0;
        module += is_wrapped ? length : 0;
        i = is_wrapped ? 0 : i + 1;
    }
    return module;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(adapter_key(((const adapter_entry *)a)->module),
                  adapter_key(((const adapter_entry *)b)->module));
}

adapter_entry *adapter_find(const adapter_file *adapter, const char *module, uint32_t *count)
{
    adapter_entry wanted = {.module = module};
    adapter_entry *first =
        bsearch(&wanted, adapter->entries, adapter->entry_count, sizeof wanted, compare_entries);
    while (first && first > adapter->entries && compare_entries(first - 1, &wanted) == 0)
        first--;
    *count = 0;
    while (first && first + *count < adapter->entries + adapter->entry_count &&
           compare_entries(first + *count, &wanted) == 0)
        ++*count;
    return first;
}

/* The length of the name without that ending, or 0 if it has another. */
static size_t stem_length(const char *name, const char *ending)
{
    size_t length = strlen(name);
    size_t cut = strlen(ending);
    return length > cut && strcmp(name + length - cut, ending) == 0 ? length - cut : 0;
}

/* ---- Factors ---- */

/* How the two tensors of a term end. */
typedef struct {
    bool in_gguf;
    const char *a;
    const char *b;
    term_role role;
} pair_spelling;

static const pair_spelling spellings[] = {
    {false, ".lora_A.weight", ".lora_B.weight", TERM_OF_MATRIX},
    {false, ".lora_embedding_A", ".lora_embedding_B", TERM_OF_TABLE},
    {true, ".weight.lora_a", ".weight.lora_b", TERM_OF_MATRIX},
};

/* Blocks are decoded, so that any part of a factor can be viewed. */
static bool factor_read(adapter_file *adapter, const tensor *item, weight *factor,
                        baton_error *error)
{
    const type_traits *traits = type_traits_of(item->type);
    if (!traits)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "tensor %s is %s, which baton does not read", item->name,
                         type_name(item->type));
    if (item->shape[2] * item->shape[3] != 1)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "tensor %s is no matrix; baton adapts neither experts nor convolutions",
                         item->name);
    if (MIN(item->shape[0], item->shape[1]) == 0 ||
        MAX(item->shape[0], item->shape[1]) > MAX_FACTOR_SIDE)
        return error_set(error, BATON_ERROR_MODEL, "tensor %s is empty, or too large", item->name);
    *factor = (weight){.name = item->name,
                       .data = item->data,
                       .mapped = true,
                       .type = item->type,
                       .run_type = item->type,
                       .rows = (uint32_t)item->shape[1],
                       .columns = (uint32_t)item->shape[0]};
    if (item->type == TYPE_F32 || item->type == TYPE_F16 || item->type == TYPE_BF16)
        return true;
    size_t count = (size_t)factor->rows * factor->columns;
    float *values = arena_alloc(&adapter->memory, count, sizeof *values);
    if (!values)
        return error_no_memory(error);
    type_decode(item->type, item->data, values, count);
    factor->data = values;
    factor->mapped = false;
    factor->type = factor->run_type = TYPE_F32;
    return true;
}

/* The bound is that of F16, and far above any that training reaches. */
static bool factor_check(const weight *factor, bool *is_zero, baton_error *error)
{
    size_t all = (size_t)factor->rows * factor->columns;
    uint32_t largest = 0;
    for (size_t at = 0; at < all; at += BLOCK_MAX_VALUES) {
        float values[BLOCK_MAX_VALUES];
        size_t count = MIN(all - at, BLOCK_MAX_VALUES);
        type_decode(factor->type, (const uint8_t *)factor->data + type_bytes(factor->type, at),
                    values, count);
        for (size_t i = 0; i < count; i++)
            largest = MAX(largest, float_to_bits(fabsf(values[i])));
    }
    *is_zero |= largest == 0;
    return largest <= float_to_bits(65504) ||
           error_set(error, BATON_ERROR_MODEL, "tensor %s holds %g, so its training has failed",
                     factor->name, float_from_bits(largest));
}

static weight transposed(weight factor)
{
    weight view = factor;
    view.rows = factor.columns;
    view.columns = factor.rows;
    view.row_stride = type_bytes(factor.type, 1);
    view.column_stride = type_bytes(factor.type, factor.columns);
    return view;
}

/* PEFT holds a table's term as that of its transpose, and the converter turns only A back. */
static bool term_read(adapter_file *adapter, const tensor *first, const tensor *second,
                      adapter_entry *entry, baton_error *error)
{
    weight a;
    weight b;
    if (!factor_read(adapter, first, &a, error) || !factor_read(adapter, second, &b, error) ||
        !factor_check(&a, &entry->is_zero, error) || !factor_check(&b, &entry->is_zero, error))
        return false;
    low_rank *term = &entry->term;
    if (entry->role == TERM_OF_MATRIX)
        *term = (low_rank){.down = a, .up = b};
    else
        *term = (low_rank){.down = transposed(b), .up = adapter->is_gguf ? a : transposed(a)};
    if (term->down.rows != term->up.columns)
        return error_set(error, BATON_ERROR_MODEL, "tensors %s and %s differ in their rank", a.name,
                         b.name);
    return low_rank_size(term) <= LOW_RANK_MAX ||
           error_set(error, BATON_ERROR_UNSUPPORTED, "%s has rank %u, and baton runs up to %d",
                     entry->module, low_rank_size(term), LOW_RANK_MAX);
}

/* ---- Entries ---- */

static adapter_entry *entry_add(adapter_file *adapter, const tensor *item, size_t length,
                                baton_error *error)
{
    size_t skipped = strlen(PEFT_PREFIX);
    if (length <= skipped || strncmp(item->name, PEFT_PREFIX, skipped) != 0)
        skipped = 0;
    adapter_entry *entry = &adapter->entries[adapter->entry_count++];
    entry->module = arena_copy(&adapter->memory, item->name + skipped, length - skipped);
    return entry->module || error_no_memory(error) ? entry : NULL;
}

static const tensor *partner_find(adapter_file *adapter, const tensor *item, size_t length,
                                  const char *ending, baton_error *error)
{
    const char *name = arena_printf(&adapter->memory, "%.*s%s", (int)length, item->name, ending);
    const tensor *found = name ? tensor_set_find(adapter->tensors, name) : NULL;
    if (!name)
        (void)error_no_memory(error);
    else if (!found)
        error_fill(error, BATON_ERROR_MODEL, NULL, "has tensor %s, but not %s", item->name, name);
    return found;
}

static bool tensor_take(adapter_file *adapter, const tensor *item, baton_error *error)
{
    size_t length;
    for (const pair_spelling *pair = spellings; pair < spellings + COUNT_OF(spellings); pair++) {
        if (pair->in_gguf != adapter->is_gguf)
            continue;
        if ((length = stem_length(item->name, pair->b)))
            return partner_find(adapter, item, length, pair->a, error);
        if (!(length = stem_length(item->name, pair->a)))
            continue;
        const tensor *second = partner_find(adapter, item, length, pair->b, error);
        adapter_entry *entry = second ? entry_add(adapter, item, length, error) : NULL;
        if (!entry)
            return false;
        bool is_table = adapter->is_gguf && fnmatch("*token_embd", entry->module, 0) == 0;
        entry->role = is_table ? TERM_OF_TABLE : pair->role;
        return term_read(adapter, item, second, entry, error);
    }
    length = stem_length(item->name, ".base_layer.weight");
    length = length ? length : stem_length(item->name, ".weight");
    if (!length || !type_traits_of(item->type))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "has a tensor %s, which is no low-rank factor; merge the adapter into its "
                         "model",
                         item->name);
    adapter_entry *entry = entry_add(adapter, item, length, error);
    if (entry)
        entry->copy = item;
    return entry;
}

/* GGUF lets tensors overlap, and each is read through, so a small file could cost without bound. */
static bool check_extent(const tensor_set *tensors, baton_error *error)
{
    uint64_t room = 0;
    for (const mapped_file *file = tensors->files; file; file = file->next)
        room += file->map.size;
    for (size_t i = 0; i < tensors->count; i++) {
        uint64_t bytes = 0;
        if (type_traits_of(tensors->items[i].type) &&
            !tensor_measure(&tensors->items[i], &bytes, error))
            return false;
        if (bytes > room)
            return error_set(error, BATON_ERROR_MODEL, "is damaged: its tensors overlap");
        room -= bytes;
    }
    return true;
}

static bool entries_read(adapter_file *adapter, baton_error *error)
{
    const tensor_set *tensors = adapter->tensors;
    if (!check_extent(tensors, error))
        return false;
    adapter->entries = arena_alloc(&adapter->memory, tensors->count + 1, sizeof *adapter->entries);
    if (!adapter->entries)
        return error_no_memory(error);
    for (size_t i = 0; i < tensors->count; i++) {
        if (!tensor_take(adapter, &tensors->items[i], error))
            return false;
    }
    qsort(adapter->entries, adapter->entry_count, sizeof *adapter->entries, compare_entries);
    for (uint32_t i = 0; i < adapter->entry_count; i++)
        adapter->entries[i].term.origin = i;
    return true;
}

/* ---- The two formats ---- */

static bool gguf_read(adapter_file *adapter, baton_error *error)
{
    const gguf_file *file = &adapter->gguf;
    if (!gguf_text_is(gguf_find(file, "general.type"), 0, "adapter"))
        return error_set(error, BATON_ERROR_MODEL, "is no adapter: its general.type is another");
    if (!gguf_text_is(gguf_find(file, "adapter.type"), 0, "lora"))
        return error_set(error, BATON_ERROR_UNSUPPORTED, "its adapter.type is not lora");
    if (gguf_find(file, "adapter.alora.invocation_tokens"))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "has adapter.alora.invocation_tokens, and baton does not run aLoRA");
    slice architecture = {"", 0};
    gguf_text(gguf_find(file, "general.architecture"), 0, &architecture);
    adapter->base = arena_copy(&adapter->memory, architecture.bytes, architecture.length);
    if (!adapter->base)
        return error_no_memory(error);
    const gguf_value *given = gguf_find(file, "adapter.lora.alpha");
    double alpha = 0;
    if (given && !(gguf_number(given, 0, &alpha) && fabs(alpha) <= PEFT_MAX_ALPHA))
        return error_set(error, BATON_ERROR_MODEL, "its adapter.lora.alpha is out of range");
    if (!entries_read(adapter, error))
        return false;
    for (uint32_t i = 0; i < adapter->entry_count; i++) {
        low_rank *term = &adapter->entries[i].term;
        if (low_rank_size(term) > 0)
            term->scale = alpha == 0 ? 1 : (float)(alpha / low_rank_size(term));
    }
    return true;
}

static bool weights_open(adapter_file *adapter, baton_error *error)
{
    const char *path = arena_printf(&adapter->memory, "%s/" PEFT_WEIGHTS, adapter->path);
    if (!path)
        return error_no_memory(error);
    if (!file_exists(path))
        return error_set(error, BATON_ERROR_MODEL,
                         "%s: has no " PEFT_WEIGHTS "; if it has an adapter_model.bin, load that "
                         "with PEFT and save it again",
                         adapter->path);
    return safetensors_add(&adapter->safetensors, path, "", error);
}

static bool folder_read(adapter_file *adapter, baton_error *error)
{
    const char *path = arena_printf(&adapter->memory, "%s/" PEFT_CONFIG, adapter->path);
    if (!path)
        return error_no_memory(error);
    if (!file_exists(path))
        return error_set(error, BATON_ERROR_MODEL,
                         "%s: has no " PEFT_CONFIG ", so it is no PEFT adapter", adapter->path);
    json_object *config = json_read_object(path, error);
    bool ok = config && (peft_config_check(config, error) || error_context(error, "%s", path)) &&
              weights_open(adapter, error) &&
              (entries_read(adapter, error) || error_context(error, "%s", adapter->path)) &&
              (peft_config_scale(config, adapter->entries, adapter->entry_count, error) ||
               error_context(error, "%s", path));
    const char *base = json_member_string(config, "base_model_name_or_path");
    if (base && *base)
        adapter->base = arena_copy(&adapter->memory, base, strlen(base));
    json_object_put(config);
    return ok;
}

/* Of a config, only the scales are left to matter. */
static void content_hash(adapter_file *adapter)
{
    digest content = digest_start("adapter");
    for (const mapped_file *file = adapter->tensors->files; file; file = file->next) {
        XXH128_hash_t hash = XXH3_128bits(file->map.bytes, file->map.size);
        content = digest_extend(content, &hash, sizeof hash);
        file_map_forget(file->map.bytes, file->map.size);
    }
    for (uint32_t i = 0; i < adapter->entry_count; i++)
        content = digest_extend(content, &adapter->entries[i].term.scale, sizeof(float));
    adapter->content = content;
}

/* Either of a folder's two files stands for the folder. */
static bool path_keep(adapter_file *adapter, const char *path, baton_error *error)
{
    char *whole = path_make_absolute(&adapter->memory, path);
    if (!whole)
        return error_no_memory(error);
    size_t length = MAX(stem_length(whole, "/" PEFT_WEIGHTS), stem_length(whole, "/" PEFT_CONFIG));
    if (length > 0 && file_exists(whole))
        whole[length] = '\0';
    adapter->path = whole;
    return true;
}

bool adapter_open(adapter_file *adapter, const char *path, baton_error *error)
{
    *adapter = (adapter_file){0};
    if (!path_keep(adapter, path, error))
        return false;
    adapter->is_gguf = !file_is_folder(adapter->path);
    adapter->tensors = adapter->is_gguf ? &adapter->gguf.tensors : &adapter->safetensors;
    bool ok = adapter->is_gguf
                  ? gguf_open(&adapter->gguf, adapter->path, error) &&
                        (gguf_read(adapter, error) || error_context(error, "%s", adapter->path))
                  : folder_read(adapter, error);
    if (ok)
        content_hash(adapter);
    return ok;
}

void adapter_close(adapter_file *adapter)
{
    gguf_close(&adapter->gguf);
    tensor_set_close(&adapter->safetensors);
    arena_free(&adapter->memory);
}
