/* Each op's declaration lists all of it, so that towers which differ are described differently, and
 * never share saved KV. */
#include "base/numeric.h"
#include "compute/op.h"
#include "support/testing.h"

static uint8_t *body_of(op *item)
{
    return (uint8_t *)&item->embed;
}

static bool are_described_alike(const op *a, const op *b)
{
    buffer texts[2] = {0};
    op_describe(a, &texts[0]);
    op_describe(b, &texts[1]);
    bool alike = strcmp(buffer_string(&texts[0]), buffer_string(&texts[1])) == 0;
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    return alike;
}

/* Only GCC can tell padding from a member. */
#if __has_builtin(__builtin_clear_padding)

#define MARK_MEMBERS(kind, name)                      \
    memset(&marked[kind].name, 1, sizeof(name##_op)); \
    __builtin_clear_padding(&marked[kind].name);

static void the_fields_cover_every_member_once(void **state)
{
    (void)state;
    static op marked[OP_KIND_COUNT];
    OP_TABLE(MARK_MEMBERS)
    for (op_kind kind = 0; kind < OP_KIND_COUNT; kind++) {
        static op listed;
        memset(&listed, 0, sizeof listed);
        const op_declaration *declared = op_declaration_of(kind);
        for (size_t i = 0; i < declared->field_count; i++) {
            for (size_t at = 0; at < declared->fields[i].size; at++)
                body_of(&listed)[declared->fields[i].offset + at]++;
        }
        for (size_t at = 0; at < sizeof(op) - offsetof(op, embed); at++) {
            if (body_of(&listed)[at] != body_of(&marked[kind])[at])
                fail_msg("byte %zu of op %u is listed %u times", at, kind, body_of(&listed)[at]);
        }
    }
}

#endif

static op with_pointer(op_kind kind, const op_field *field, const void *pointer)
{
    op made = {.kind = kind};
    memcpy(body_of(&made) + field->offset, &pointer, sizeof pointer);
    return made;
}

static void check_field(op_kind kind, const op_field *field)
{
    static const weight weights[] = {{.name = "one"}, {.name = "other"}};
    static const float frequencies[] = {1, 2};
    static const rope ropes[] = {{.pairs = 1, .frequencies = frequencies},
                                 {.pairs = 1, .frequencies = frequencies + 1}};
    if (field->role == ROLE_NUMBER) {
        for (size_t at = 0; at < field->size; at++) {
            op pair[2];
            memset(pair, 0, sizeof pair);
            pair[0].kind = pair[1].kind = kind;
            body_of(&pair[1])[field->offset + at] = 1;
            assert_false(are_described_alike(&pair[0], &pair[1]));
        }
    } else if (field->role != ROLE_DERIVED) {
        bool is_rope = field->role == ROLE_ROPE;
        op none = with_pointer(kind, field, NULL);
        op one = with_pointer(kind, field, is_rope ? (const void *)&ropes[0] : &weights[0]);
        op other = with_pointer(kind, field, is_rope ? (const void *)&ropes[1] : &weights[1]);
        assert_false(are_described_alike(&none, &one));
        assert_false(are_described_alike(&one, &other));
        weight_use uses[OP_MAX_WEIGHTS];
        assert_int_equal(op_list_weights(&one, uses), !is_rope);
        assert_ptr_equal(is_rope ? (const void *)op_rope(&one) : uses[0].items,
                         is_rope ? (const void *)ropes : weights);
    }
}

static void every_field_changes_the_description(void **state)
{
    (void)state;
    for (op_kind kind = 0; kind < OP_KIND_COUNT; kind++) {
        const op_declaration *declared = op_declaration_of(kind);
        size_t weights = 0;
        for (size_t i = 0; i < declared->field_count; i++) {
            field_role role = declared->fields[i].role;
            check_field(kind, &declared->fields[i]);
            weights += role == ROLE_MATRIX || role == ROLE_FLOATS || role == ROLE_TABLE;
        }
        assert_in_range(weights, 0, OP_MAX_WEIGHTS);
        const op plain = {.kind = kind};
        assert_true(are_described_alike(&plain, &(op){.kind = kind}));
        assert_false(are_described_alike(&plain, &(op){.kind = kind, .pass = PASS_DECODER}));
        assert_false(are_described_alike(&plain, &(op){.kind = kind, .state = 1}));
        assert_false(are_described_alike(&plain, &(op){.kind = (kind + 1) % OP_KIND_COUNT}));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
#if __has_builtin(__builtin_clear_padding)
        cmocka_unit_test(the_fields_cover_every_member_once),
#endif
        cmocka_unit_test(every_field_changes_the_description),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
