/* Which experts keep a slot, under seeded routing of 8 among 128. */
#include "backend/cpu/common/expert_table.h"
#include "support/testing.h"

enum {
    EXPERTS = 128,
    CHOSEN = 8,
    SLOTS = 56,
    FAVOURITES = 32,
};

typedef struct {
    expert_table table;
    random_source random;
    uint32_t uses;
    uint32_t hits;
    uint32_t admissions;
} trial;

static void check_table(const expert_table *table)
{
    uint32_t held = 0;
    for (uint32_t expert = 0; expert < EXPERTS; expert++) {
        uint32_t slot = table->slots[expert];
        held += slot != NO_SLOT;
        assert_true(slot == NO_SLOT || (slot < table->held && table->owners[slot] == expert));
    }
    assert_int_equal(held, table->held);
}

/* `percent` of the choices are among the favourites, which start at `first`. */
static void route(trial *self, uint32_t steps, uint32_t step_rows, uint32_t percent, uint32_t first)
{
    self->uses = self->hits = self->admissions = 0;
    for (uint32_t number = 0; number < steps; number++) {
        uint32_t rows[EXPERTS] = {0};
        for (uint32_t i = 0; i < step_rows * CHOSEN; i++)
            rows[random_below(&self->random, 100) < percent
                     ? first + random_below(&self->random, FAVOURITES)
                     : random_below(&self->random, EXPERTS)]++;
        uint16_t before[EXPERTS];
        memcpy(before, self->table.slots, sizeof before);
        expert_table_use(&self->table, rows);
        for (uint32_t expert = 0; expert < EXPERTS; expert++) {
            uint16_t after = self->table.slots[expert];
            self->uses += rows[expert] > 0;
            self->hits += rows[expert] > 0 && before[expert] != NO_SLOT;
            self->admissions += before[expert] == NO_SLOT && after != NO_SLOT;
            /* Only one that is read anyway gains a slot, and none that is needed loses one. */
            assert_true(after == before[expert] || (after != NO_SLOT) == (rows[expert] > 0));
        }
    }
    check_table(&self->table);
}

static void trial_start(trial *self, uint64_t seed)
{
    *self = (trial){.random = {seed}};
    expert_table_init(&self->table, EXPERTS);
    self->table.capacity = SLOTS;
}

static void even_routing_moves_next_to_nothing(void **state)
{
    (void)state;
    static const uint32_t batches[] = {1, 8, 512};
    static trial self;
    for (size_t i = 0; i < 3; i++) {
        trial_start(&self, i);
        route(&self, 20000 / batches[i], batches[i], 0, 0);
        assert_int_equal(self.table.held, SLOTS);
        assert_in_range(self.admissions, SLOTS, SLOTS + 10);
    }
}

/* The favourites have 70% + 30% / 4 of the choices, and the other slots 30% * 24 / 128. */
static void skewed_routing_is_followed_as_it_changes(void **state)
{
    (void)state;
    static trial self;
    trial_start(&self, 4);
    for (uint32_t first = 0; first < EXPERTS; first += FAVOURITES) {
        route(&self, 1000, 1, 70, first);
        route(&self, 2000, 1, 70, first);
        assert_in_range(100 * self.hits / self.uses, 80, 85);
        assert_in_range(self.admissions, 0, 5);
    }
}

static void the_least_used_are_dropped_first(void **state)
{
    (void)state;
    static trial self;
    trial_start(&self, 5);
    route(&self, 1, 512, 70, 40);
    while (self.table.held > FAVOURITES) {
        expert_table_drop(&self.table, expert_table_weakest(&self.table));
        check_table(&self.table);
    }
    for (uint32_t expert = 40; expert < 40 + FAVOURITES; expert++)
        assert_int_not_equal(self.table.slots[expert], NO_SLOT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(even_routing_moves_next_to_nothing),
        cmocka_unit_test(skewed_routing_is_followed_as_it_changes),
        cmocka_unit_test(the_least_used_are_dropped_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
