#include "model/builder/bases.h"

#include "base/numeric.h"
#include "model/builder/adapters.h"

static void *allocate(builder *b, size_t count, size_t item_size)
{
    return source_need(b->files, arena_alloc(&b->files->memory, count, item_size));
}

const weight *basis_vector(builder *b, const char *name, uint32_t count, float **values)
{
    weight *made = allocate(b, 1, sizeof *made);
    *values = allocate(b, count, sizeof **values);
    if (b->files->failed)
        return NULL;
    *made = (weight){name, *values, false, TYPE_F32, TYPE_F32, 1, .columns = count};
    return made;
}

/* The weight that this one is a view of, or itself. NULL for one that no tensor holds. */
static weight *whole_of(const builder *b, const weight *view)
{
    const tensor_set *tensors = b->files->tensors;
    const tensor *found = view->name ? tensor_set_find(tensors, view->name) : NULL;
    return found ? &b->weights[found - tensors->items] : NULL;
}

typedef void list_visitor(builder *b, op_list *list, void *context);

static void visit_lists(builder *b, list_visitor *visit, void *context)
{
    tower *built = &b->model->tower;
    visit(b, &built->input, context);
    for (uint32_t i = 0; i < built->layer_count; i++) {
        visit(b, &b->layers[i].ops, context);
        visit(b, &b->layers[i].guess_ops, context);
    }
    visit(b, &built->head, context);
}

/* ---- Which weights can have a basis ---- */

/* NULL unless the columns of its groups lie apart. */
static const tensor *scattered_groups(const weight *matrix)
{
    return matrix->stored && matrix->stored->is_scattered ? matrix->stored->parts[STORED_GROUPS]
                                                          : NULL;
}

static bool have_one_basis(const builder *b, const weight *first, const weight *second)
{
    const weight *wholes[] = {whole_of(b, first), whole_of(b, second)};
    const tensor *groups[] = {scattered_groups(first), scattered_groups(second)};
    if (!wholes[0] || !wholes[1] || wholes[0]->basis != wholes[1]->basis)
        return false;
    if (!groups[0] || !groups[1])
        return groups[0] == groups[1];
    return first->stored->tile_columns == second->stored->tile_columns &&
           tensor_values(groups[0]) == tensor_values(groups[1]) &&
           memcmp(groups[0]->data, groups[1]->data,
                  type_bytes(TYPE_I32, tensor_values(groups[0]))) == 0;
}

static bool may_have_basis(const builder *b, const op *user, const weight *view)
{
    const weight *whole = whole_of(b, view);
    if (view->columns != whole->columns || view->column_stride)
        return false;
    if (user->kind == OP_GATED)
        return have_one_basis(b, user->gated.gate, user->gated.up);
    return user->kind == OP_PROJECT || (user->kind == OP_EMBED && !scattered_groups(view));
}

/* `context` has a flag for each tensor. */
static void mark_fixed(builder *b, op_list *list, void *context)
{
    bool *is_fixed = context;
    for (const op *user = list->ops; user < list->ops + list->count; user++) {
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t i = 0, count = op_list_weights(user, uses); i < count; i++) {
            for (const weight *view = uses[i].items; view < uses[i].items + uses[i].count; view++) {
                const weight *whole = whole_of(b, view);
                if (whole && (uses[i].role == ROLE_FLOATS || !may_have_basis(b, user, view)))
                    is_fixed[whole - b->weights] = true;
            }
        }
    }
}

/* The matrix is then held by blocks, in place of floats that are rounded as they load. */
static void sort_columns(builder *b, weight *whole)
{
    stored_matrix *sorted = allocate(b, 1, sizeof *sorted);
    uint32_t *order = allocate(b, whole->columns, sizeof *order);
    input_basis *basis = allocate(b, 1, sizeof *basis);
    float *values;
    const weight *vector = basis_vector(b, "order", whole->columns, &values);
    if (!vector)
        return;
    *sorted = *whole->stored;
    if (!stored_matrix_sort(sorted, order))
        return;
    for (uint32_t i = 0; i < whole->columns; i++)
        values[i] = (float)order[i];
    *basis = (input_basis){.order = vector, .block = 1};
    whole->basis = basis;
    whole->stored = sorted;
    whole->type = whole->run_type = sorted->type;
}

/* ---- Changing the ops ---- */

/* A view is a copy of its whole, from before that had a basis. The builder owns them all. */
static const input_basis *settle_view(builder *b, const weight *view)
{
    const weight *whole = whole_of(b, view);
    if (!whole || !whole->basis)
        return NULL;
    weight *own = (weight *)view;
    own->basis = whole->basis;
    own->stored = whole->stored;
    own->type = whole->type;
    own->run_type = whole->run_type;
    builder_rebase_terms(b, view);
    return whole->basis;
}

static bool bases_are_alike(const input_basis *a, const input_basis *b)
{
    if (!a || !b || !a->order || !b->order)
        return a == b;
    return a->block == b->block && a->signs == b->signs && a->order->columns == b->order->columns &&
           memcmp(a->order->data, b->order->data, type_bytes(TYPE_F32, a->order->columns)) == 0;
}

/* Has a product read its input from an op that changes the basis, which it returns. */
static op change_basis(builder *b, const input_basis *basis, value_id *input, row_norm *norm)
{
    value_id changed = builder_scratch(b, "in basis", b->model->tower.value_widths[*input]);
    op change = {.kind = OP_BASIS, .basis = {*input, *norm, *basis, changed}};
    *input = changed;
    *norm = (row_norm){0};
    return change;
}

/* An op for each run of parts that share a basis. Returns the end of what it wrote. */
static op *split_project(builder *b, const op *original, op *to)
{
    const project_op *project = &original->project;
    const input_basis *basis = NULL;
    op *last = NULL;
    for (const projection *part = project->parts; part < project->parts + project->part_count;
         part++) {
        const input_basis *own = settle_view(b, part->matrix);
        if (!last || !bases_are_alike(own, basis)) {
            op next = *original;
            next.project.part_count = 0;
            memset(next.project.parts, 0, sizeof next.project.parts);
            if (own) {
                *to = change_basis(b, own, &next.project.input, &next.project.norm);
                (to++)->pass = original->pass;
            }
            last = to++;
            *last = next;
            basis = own;
        }
        last->project.parts[last->project.part_count++] = *part;
    }
    return to;
}

static void insert_changes(builder *b, op_list *list, void *context)
{
    (void)context;
    op *ops =
        list->count ? allocate(b, (size_t)list->count * 2 * PROJECT_MAX_PARTS, sizeof *ops) : NULL;
    if (!ops)
        return;
    op *to = ops;
    for (const op *original = list->ops; original < list->ops + list->count; original++) {
        op next = *original;
        if (next.kind == OP_PROJECT) {
            to = split_project(b, original, to);
            continue;
        }
        if (next.kind == OP_EMBED && next.embed.table)
            settle_view(b, next.embed.table);
        if (next.kind == OP_GATED && settle_view(b, next.gated.gate)) {
            *to =
                change_basis(b, settle_view(b, next.gated.up), &next.gated.input, &next.gated.norm);
            (to++)->pass = next.pass;
        }
        *to++ = next;
    }
    *list = (op_list){ops, (uint32_t)(to - ops)};
}

void bases_apply(builder *b)
{
    if (!b->files->failed)
        rotations_read(b);
    size_t count = b->files->tensors->count;
    bool has_any = false;
    for (size_t i = 0; i < count; i++)
        has_any |= b->weights[i].basis || scattered_groups(&b->weights[i]);
    bool *is_fixed = has_any ? allocate(b, count, sizeof *is_fixed) : NULL;
    if (!is_fixed || b->files->failed)
        return;
    visit_lists(b, mark_fixed, is_fixed);
    for (size_t i = 0; i < count; i++) {
        weight *whole = &b->weights[i];
        if (whole->basis && is_fixed[i])
            source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                        "tensor %s is rotated, and baton rotates no experts, vectors, parts of "
                        "rows, or gates without their other matrix",
                        whole->name);
        else if (!whole->basis && !is_fixed[i] && scattered_groups(whole))
            sort_columns(b, whole);
    }
    if (!b->files->failed)
        visit_lists(b, insert_changes, NULL);
}
