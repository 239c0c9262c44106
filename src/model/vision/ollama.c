#include "model/vision/ollama.h"

#include <fnmatch.h>
#include <math.h>

#include "base/numeric.h"

/* Parts of names. The first that a name has is replaced. */
static const struct {
    const char *theirs;
    const char *usual;
} parts[] = {
    {"v.patch_embedding.", "v.patch_embd."},
    {"v.patch_embed.", "v.patch_embd."},
    {"v.position_embedding.", "v.position_embd."},
    {"v.pos_embed.", "v.position_embd."},
    {"v.post_layernorm.", "v.post_ln."},
    {"v.merger.norm.", "v.post_ln."},
    {"v.merger.linear_fc1.", "mm.0."},
    {"v.merger.linear_fc2.", "mm.2."},
    {"mm.mm_", "mm."},
    {".layer_norm", ".ln"},
    {".norm1.", ".ln1."},
    {".norm2.", ".ln2."},
    {".attn_output.", ".attn_out."},
    {".mlp.fc1.", ".ffn_up."},
    {".mlp.fc2.", ".ffn_down."},
    {".mlp.linear_fc1.", ".ffn_up."},
    {".mlp.linear_fc2.", ".ffn_down."},
};

static const char *usual_name(source *files, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *found = strstr(name, parts[i].theirs);
        if (found)
            return source_need(files,
                               arena_printf(&files->memory, "%.*s%s%s", (int)(found - name), name,
                                            parts[i].usual, found + strlen(parts[i].theirs)));
    }
    return name;
}

static void set_if_absent(source *files, const char *key, uint64_t value)
{
    if (value > 0 && !source_setting(files, NAMES(NULL, key)))
        source_set(files, key, json_object_new_uint64(value));
}

static uint64_t number_of(const source *files, const char *key)
{
    return json_object_get_uint64(source_setting(files, NAMES(NULL, key)));
}

/* Qwen's files lack these, or name them as its processor does. */
static void add_settings(source *files)
{
    const tensor *up = tensor_set_find(files->tensors, "v.blk.0.ffn_up.weight");
    const tensor *positions = tensor_set_find(files->tensors, "v.position_embd.weight");
    uint64_t side = positions ? (uint64_t)sqrt((double)positions->shape[1]) : 0;
    set_if_absent(files, "vision.feed_forward_length", up ? up->shape[1] : 0);
    set_if_absent(files, "vision.image_size", side * number_of(files, "vision.patch_size"));
    set_if_absent(files, "vision.image_min_pixels", number_of(files, "vision.shortest_edge"));
    set_if_absent(files, "vision.image_max_pixels", number_of(files, "vision.longest_edge"));
}

bool ollama_keep_vision(source *files)
{
    tensor_set *set = &files->gguf.tensors;
    size_t kept = 0;
    bool has_tower = false;
    for (size_t i = 0; i < set->count && !files->failed; i++) {
        tensor item = set->items[i];
        bool is_of_tower = fnmatch("v.*", item.name, 0) == 0;
        has_tower |= is_of_tower;
        if (!is_of_tower && fnmatch("mm.*", item.name, 0) != 0)
            continue;
        item.name = usual_name(files, item.name);
        set->items[kept++] = item;
    }
    set->count = kept;
    files->tensors = set;
    if (!has_tower || files->failed)
        return false;
    files->failed = !tensor_set_seal(set, files->error);
    if (!files->failed)
        add_settings(files);
    return !files->failed;
}
