#include "compute/op.h"

#include <assert.h>
#include <string.h>

#define DECLARE(kind, name) extern const op_declaration name##_declaration;
#define LIST(kind, name) [kind] = {#name, &name##_declaration},

OP_TABLE(DECLARE)

static const struct {
    const char *name;
    const op_declaration *declaration;
} kinds[] = {OP_TABLE(LIST)};

const op_declaration *op_declaration_of(op_kind kind)
{
    return kinds[kind].declaration;
}

/* The kind's own struct. All of them start at the same place. */
static const uint8_t *body_of(const op *item)
{
    return (const uint8_t *)&item->embed;
}

static const void *pointer_at(const op *item, size_t offset)
{
    const void *pointer;
    memcpy(&pointer, body_of(item) + offset, sizeof pointer);
    return pointer;
}

static uint32_t count_at(const op *item, size_t offset)
{
    uint32_t count;
    memcpy(&count, body_of(item) + offset, sizeof count);
    return count;
}

/* With no items, if the field is no weight or is absent. */
static weight_use use_of(const op *item, const op_field *field)
{
    if (field->role != ROLE_MATRIX && field->role != ROLE_FLOATS && field->role != ROLE_TABLE)
        return (weight_use){0};
    weight_use use = {pointer_at(item, field->offset), 1, 1, field->role};
    if (field->is_stack) {
        use.count = count_at(item, field->count_offset);
        use.count_used = count_at(item, field->used_offset);
    }
    return use;
}

uint32_t op_list_weights(const op *item, weight_use uses[OP_MAX_WEIGHTS])
{
    const op_declaration *kind = op_declaration_of(item->kind);
    uint32_t count = 0;
    for (size_t i = 0; i < kind->field_count; i++) {
        weight_use use = use_of(item, &kind->fields[i]);
        assert(count < OP_MAX_WEIGHTS || !use.items);
        if (use.items)
            uses[count++] = use;
    }
    return count;
}

const rope *op_rope(const op *item)
{
    const op_declaration *kind = op_declaration_of(item->kind);
    for (size_t i = 0; i < kind->field_count; i++) {
        if (kind->fields[i].role == ROLE_ROPE)
            return pointer_at(item, kind->fields[i].offset);
    }
    return NULL;
}

op_cost op_cost_of(const op *item)
{
    const op_declaration *kind = op_declaration_of(item->kind);
    return kind->cost ? kind->cost(body_of(item)) : (op_cost){0};
}

op_state op_state_of(const op *item, const uint32_t *value_widths)
{
    const op_declaration *kind = op_declaration_of(item->kind);
    return kind->state ? kind->state(body_of(item), value_widths) : (op_state){0};
}

const char *op_refuse_row(const op *item, const step_row *row)
{
    const op_declaration *kind = op_declaration_of(item->kind);
    return kind->refuse_row ? kind->refuse_row(body_of(item), row) : NULL;
}

static void number_describe(const uint8_t *bytes, size_t size, buffer *out)
{
    while (size-- > 0)
        buffer_printf(out, "%02x", bytes[size]);
}

static void weight_describe(const weight *source, buffer *out)
{
    buffer_printf(out, "%s %u %u %u %u %a", source->name, source->type, source->run_type,
                  source->rows, source->columns, source->offset);
    if (source->basis)
        buffer_printf(out, " basis %u", source->basis->block);
}

static void rope_describe(const rope *rotation, buffer *out)
{
    buffer_printf(out, " rope %u %u %a", rotation->pairing, rotation->skipped, rotation->magnitude);
    for (uint32_t pair = 0; pair < rotation->pairs; pair++)
        buffer_printf(out, " %a", rotation->frequencies[pair]);
    for (uint32_t pair = 0; rotation->axes && pair < rotation->pairs; pair++)
        buffer_printf(out, " %u", rotation->axes[pair]);
    if (rotation->when_long)
        rope_describe(rotation->when_long, out);
}

void op_describe(const op *item, buffer *out)
{
    const op_declaration *kind = op_declaration_of(item->kind);
    buffer_printf(out, "\n%s %u %u", kinds[item->kind].name, item->pass, item->state);
    for (const op_field *field = kind->fields; field < kind->fields + kind->field_count; field++) {
        buffer_append_byte(out, ',');
        if (field->role == ROLE_NUMBER)
            number_describe(body_of(item) + field->offset, field->size, out);
        else if (field->role == ROLE_ROPE && pointer_at(item, field->offset))
            rope_describe(pointer_at(item, field->offset), out);
        else if (use_of(item, field).items)
            weight_describe(use_of(item, field).items, out);
    }
}
