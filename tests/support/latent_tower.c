#include "support/latent_tower.h"

#include <math.h>

/* Those of random_tower's layers. */
enum {
    AT_INPUTS,
    AT_ATTEND,
    ADDED_OPS = 2
};

static void *copy_of(arena *memory, const void *items, size_t bytes, size_t spare_bytes)
{
    void *copy = arena_alloc(memory, 1, bytes + spare_bytes);
    require(copy);
    return memcpy(copy, items, bytes);
}

static op heads_projection(arena *memory, random_source *random, tensor_type type, uint32_t rows,
                           uint32_t columns, project_heads_op project)
{
    const weight *all =
        random_weight(memory, random, type, project.heads * rows, columns, 2 / sqrtf(columns));
    weight *matrices = copy_of(memory, all, sizeof *all, project.heads * sizeof *all);
    for (uint32_t head = 0; head < project.heads; head++)
        matrices[head] = weight_rows(all, head * rows, rows, 1);
    project.matrices = matrices;
    return (op){OP_PROJECT_HEADS, .project_heads = project};
}

const tower *latent_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t latent_size,
                          uint32_t turned_size)
{
    random_source random = {~seed};
    tower *made = (tower *)random_tower(memory, seed, shape);
    uint32_t key_size = latent_size + turned_size;
    uint32_t unturned = shape.head_size - turned_size;
    value_id latent = value_add(made, key_size);
    value_id absorbed = value_add(made, shape.heads * key_size);
    value_id mixed = value_add(made, shape.heads * latent_size);
    for (uint32_t i = 0; i < made->layer_count; i++) {
        op_list *list = (op_list *)&made->layers[i].ops;
        op *ops = copy_of(memory, list->ops, list->count * sizeof *ops, ADDED_OPS * sizeof *ops);
        memmove(ops + AT_ATTEND + ADDED_OPS, ops + AT_ATTEND,
                (list->count - AT_ATTEND) * sizeof *ops);
        attend_op attend = ops[AT_ATTEND].attend;
        tensor_type type = shape.types[i % COUNT_OF(shape.types)];

        ops[AT_INPUTS].project.part_count = 2;
        ops[AT_INPUTS].project.parts[1] = (projection){
            random_weight(memory, &random, type, key_size, shape.width, 2 / sqrtf(shape.width)),
            .output = latent};
        ops[AT_INPUTS].project.parts[2] = (projection){0};
        ops[AT_ATTEND] = heads_projection(
            memory, &random, type, latent_size, unturned,
            (project_heads_op){attend.query, NULL, shape.heads, turned_size, absorbed});
        ops[AT_ATTEND + ADDED_OPS] =
            heads_projection(memory, &random, type, shape.head_size, latent_size,
                             (project_heads_op){mixed, NULL, shape.heads, 0, attend.output});

        rope *rotation = copy_of(memory, attend.rope, sizeof *rotation, 0);
        rotation->pairs = MIN(rotation->pairs, turned_size / 2);
        rotation->when_long = NULL;
        const weight *gain = random_weight(memory, &random, TYPE_F32, 1, latent_size, 2);
        ops[AT_ATTEND + 1] = (op){OP_ATTEND, .attend = {.query = absorbed,
                                                        .key = latent,
                                                        .output = mixed,
                                                        .heads = shape.heads,
                                                        .kv_heads = 1,
                                                        .key_size = key_size,
                                                        .value_size = latent_size,
                                                        .key_norm = {NORM_RMS, 1e-5f, gain, NULL},
                                                        .rope = turned_size ? rotation : NULL,
                                                        .scale = 1 / sqrtf(key_size),
                                                        .is_latent = true}};
        *list = (op_list){ops, list->count + ADDED_OPS};
    }
    return made;
}
