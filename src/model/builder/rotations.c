/* Which matrices of a model are rotated, and how. PrismML's Bonsai models say so under
 * prism.hadamard in GGUF, and in a folder's hadamard_packing.json. */
#include <stdio.h>

#include "base/file.h"
#include "base/numeric.h"
#include "model/builder/bases.h"

#define KEY(name) NAMES(NULL, "prism.hadamard." name)
#define MANIFEST "hadamard_packing.json"

enum {
    LARGEST_BLOCK = 1 << 16,
    MOST_WIDTHS = 64,
    MAX_NAME_BYTES = 256,
};

typedef struct {
    builder *builder;
    const char *origin; /* For messages. */
    uint32_t block;
    bool has_signs;
    input_basis *bases; /* One for each width, which `widths` gives. */
    uint32_t widths[MOST_WIDTHS];
    uint32_t count;
} rotations;

#define damaged(self, format, ...)                                                        \
    source_fail((self)->builder->files, BATON_ERROR_MODEL, "%s: " format, (self)->origin, \
                __VA_ARGS__)

static void expect_text(const rotations *self, const char *key, const char *text, const char *known)
{
    if (!text || strcmp(text, known) != 0)
        source_fail(self->builder->files, BATON_ERROR_UNSUPPORTED,
                    "%s: its %s is %.60s, and baton applies only %s", self->origin, key,
                    text ? text : "missing", known);
}

static bool rotations_start(rotations *self, int64_t block, const char *sign_mode)
{
    source *files = self->builder->files;
    if (block < 1 || block > LARGEST_BLOCK || (block & (block - 1)))
        return damaged(self, "its block_size is not a power of two up to %d", LARGEST_BLOCK);
    self->block = (uint32_t)block;
    self->has_signs = !sign_mode || strcmp(sign_mode, "identity") != 0;
    if (self->has_signs)
        expect_text(self, "sign_mode", sign_mode, "explicit");
    self->bases = source_need(files, arena_alloc(&files->memory, MOST_WIDTHS, sizeof *self->bases));
    return !files->failed;
}

static input_basis *find_basis(const rotations *self, uint64_t width)
{
    for (uint32_t i = 0; i < self->count; i++) {
        if (self->widths[i] == width)
            return &self->bases[i];
    }
    return NULL;
}

/* Returns the signs for the caller to fill, if the model has them. */
static float *add_basis(rotations *self, uint64_t width)
{
    if (self->count == MOST_WIDTHS || width == 0 || width > BUILDER_MAX_WIDTH ||
        width % self->block || find_basis(self, width)) {
        damaged(self, "a width of %llu is given twice, or is no multiple of the block_size of %u",
                (unsigned long long)width, self->block);
        return NULL;
    }
    float *values = NULL;
    self->widths[self->count] = (uint32_t)width;
    self->bases[self->count++] = (input_basis){
        .signs =
            self->has_signs ? basis_vector(self->builder, "signs", (uint32_t)width, &values) : NULL,
        .block = self->block};
    return self->builder->files->failed ? NULL : values;
}

static bool put_sign(const rotations *self, int64_t value, float *sign)
{
    *sign = (float)value;
    return value == 1 || value == -1 || damaged(self, "a sign is not %s", "1 or -1");
}

/* Returns its weight, or NULL. Of the tensors that a tower leaves out, only the MTP head's are sure
 * to have no other use. */
static weight *rotate_tensor(rotations *self, const char *name)
{
    builder *b = self->builder;
    const tensor *found = tensor_set_find(b->files->tensors, name);
    weight *whole = found ? &b->weights[found - b->files->tensors->items] : NULL;
    bool may_be_unused = b->files->is_gguf || strncmp(name, "mtp.", strlen("mtp.")) == 0;
    if (!whole || (!whole->name && !may_be_unused))
        damaged(self, "it lists %.100s, which is no matrix of the language model", name);
    if (!whole || !whole->name)
        return NULL;
    if (!self->has_signs && !find_basis(self, whole->columns))
        add_basis(self, whole->columns);
    whole->basis = find_basis(self, whole->columns);
    if (!whole->basis)
        damaged(self, "it has no signs for the %u columns of %s", whole->columns, name);
    return whole->basis ? whole : NULL;
}

/* ---- GGUF ---- */

/* These lists are too long to be among the settings. */
static const gguf_value *read_list(source *files, names key)
{
    source_setting(files, key);
    return gguf_find(&files->gguf, key.gguf);
}

static void read_gguf_signs(rotations *self)
{
    source *files = self->builder->files;
    const gguf_value *widths = read_list(files, KEY("sign_widths"));
    const gguf_value *values = read_list(files, KEY("sign_values"));
    size_t total = values ? values->count : 0;
    size_t used = 0;
    int64_t width;
    for (size_t i = 0; gguf_integer(widths, i, &width) && (uint64_t)width <= total - used; i++) {
        float *signs = add_basis(self, (uint64_t)width);
        for (int64_t at = 0; signs && at < width; at++) {
            int64_t value = 0;
            gguf_integer(values, used++, &value);
            put_sign(self, value, &signs[at]);
        }
    }
    if (used != total || !widths || self->count != widths->count)
        damaged(self, "its sign_widths do not add up to its %zu sign_values", total);
}

/* A delta net's output has its heads taking turns between the key heads, as the converter orders
 * them. It cannot reorder the columns of a rotated matrix, whose heads are still grouped. */
static void group_heads(builder *b, weight *matrix)
{
    source *files = b->files;
    uint32_t heads =
        source_count(files, NAMES(NULL, "ssm.time_step_rank"), 0, 1, BUILDER_MAX_HEADS);
    uint32_t groups = source_count(files, NAMES(NULL, "ssm.group_count"), 0, 1, heads);
    if (heads % groups || matrix->columns % heads)
        source_fail(files, BATON_ERROR_MODEL, "tensor %s does not have %u groups of heads",
                    matrix->name, groups);
    input_basis *basis = source_need(files, arena_alloc(&files->memory, 1, sizeof *basis));
    float *order;
    const weight *vector = basis_vector(b, "order", matrix->columns, &order);
    if (!vector)
        return;
    uint32_t size = matrix->columns / heads;
    uint32_t in_group = heads / groups;
    for (uint32_t i = 0; i < matrix->columns; i++) {
        uint32_t head = i / size;
        uint32_t column = (head % in_group * groups + head / in_group) * size + i % size;
        order[i] = (float)column;
    }
    *basis = *matrix->basis;
    basis->order = vector;
    matrix->basis = basis;
}

static void rotate_listed(rotations *self, const gguf_value *list, bool heads_are_grouped)
{
    if (list && list->count > self->builder->files->tensors->count)
        damaged(self, "it lists more %s than the file has", "tensors");
    for (size_t i = 0; list && i < list->count && !self->builder->files->failed; i++) {
        slice text = {"", 0};
        gguf_text(list, i, &text);
        char name[MAX_NAME_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)MIN(text.length, sizeof name), text.bytes);
        weight *matrix = rotate_tensor(self, name);
        if (matrix && heads_are_grouped && strstr(name, ".ssm_out."))
            group_heads(self->builder, matrix);
    }
}

/* A table that is rotated back after a lookup holds the same numbers as a matrix whose input is
 * rotated, so the two lists mean the same, and a tied head needs nothing more. Without a version,
 * the keys stay unread and are refused. */
static void read_gguf(rotations *self)
{
    source *files = self->builder->files;
    json_object *version = source_setting(files, KEY("version"));
    if (!version)
        return;
    if (!number_in_range(version, (number_range){1, 2, true}))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "prism.hadamard.version is %.40s, and baton applies 1 and 2",
                    json_object_get_string(version));
    source_flag(files, KEY("tied_output"), false);
    expect_text(self, "transform", source_string(files, KEY("transform"), NULL),
                "normalized-sylvester-walsh-hadamard");
    expect_text(self, "axis", source_string(files, KEY("axis"), NULL), "input-last-dimension");
    if (!rotations_start(self, source_count(files, KEY("block_size"), 0, 1, UINT32_MAX),
                         source_string(files, KEY("sign_mode"), NULL)))
        return;
    if (self->has_signs)
        read_gguf_signs(self);
    const gguf_value *matrices = read_list(files, KEY("weight_names"));
    if (!matrices || matrices->count == 0)
        damaged(self, "it has no %s", "weight_names");
    rotate_listed(self, matrices, source_flag(files, KEY("gdn_v_grouped"), false));
    rotate_listed(self, read_list(files, KEY("inverse_weight_names")), false);
}

/* ---- Folders ---- */

/* Each list is under its own length. */
static void read_manifest_signs(rotations *self, json_object *lists)
{
    if (!json_object_is_type(lists, json_type_object))
        return;
    json_object_iter member;
    json_object_object_foreachC(lists, member)
    {
        float *signs = add_basis(self, json_item_count(member.val));
        for (size_t i = 0; signs && i < json_item_count(member.val); i++)
            put_sign(self, json_object_get_int64(json_object_array_get_idx(member.val, i)),
                     &signs[i]);
    }
}

static void read_manifest(rotations *self, json_object *manifest)
{
    source *files = self->builder->files;
    json_object *transform = json_member(manifest, "transform");
    if (!number_in_range(json_member(manifest, "schema_version"), (number_range){1, 3, true}))
        source_fail(files, BATON_ERROR_UNSUPPORTED, "%s: its schema_version is not 1, 2 or 3",
                    MANIFEST);
    expect_text(self, "kind", json_member_string(manifest, "kind"), "hadamard-weight-fold");
    expect_text(self, "transform", json_member_string(transform, "name"),
                "normalized-signed-sylvester-walsh-hadamard");
    if (!rotations_start(self, json_object_get_int64(json_member(transform, "block_size")),
                         json_member_string(transform, "sign_mode")))
        return;
    if (self->has_signs)
        read_manifest_signs(self, json_member(manifest, "signs"));
    json_object *records = json_member(manifest, "tensors");
    if (json_item_count(records) == 0)
        damaged(self, "it has no %s", "tensors");
    for (size_t i = 0; i < json_item_count(records) && !files->failed; i++) {
        json_object *record = json_object_array_get_idx(records, i);
        const char *name = json_member_string(record, "name");
        const char *role = json_member_string(record, "role");
        expect_text(self, "axis", json_object_get_string(json_member(record, "axis")), "-1");
        if (role && strcmp(role, "inverse-after-lookup") != 0)
            expect_text(self, "role", role, "fold-before-matmul");
        rotate_tensor(self, name ? name : "a tensor with no name");
    }
}

void rotations_read(builder *b)
{
    source *files = b->files;
    rotations self = {b, .origin = files->is_gguf ? "prism.hadamard" : MANIFEST};
    if (files->is_gguf) {
        read_gguf(&self);
        return;
    }
    const char *path =
        source_need(files, arena_printf(&files->memory, "%s/" MANIFEST, files->path));
    if (!path || !file_exists(path))
        return;
    json_object *manifest = json_read_object(path, files->error);
    if (!manifest) {
        files->failed = true;
        return;
    }
    const char *text = source_need(files, (void *)json_object_to_json_string(manifest));
    if (text)
        files->texts = digest_extend(files->texts, text, strlen(text));
    read_manifest(&self, manifest);
    json_object_put(manifest);
}
