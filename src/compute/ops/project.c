#include "compute/ops/project.h"

#include "base/numeric.h"

#define OP_STRUCT project_op
#define PART_FIELDS(i)                                                                      \
    POINTER_FIELD(ROLE_MATRIX, parts[i].matrix), POINTER_FIELD(ROLE_FLOATS, parts[i].bias), \
        NUMBER_FIELD(parts[i].output), NUMBER_FIELD(parts[i].accumulate),                   \
        ACTIVATION_FIELDS(parts[i].activation)

static const op_field fields[] = {
    NUMBER_FIELD(input), NORM_FIELDS(norm), NUMBER_FIELD(part_count), PART_FIELDS(0),
    PART_FIELDS(1),      PART_FIELDS(2),    PART_FIELDS(3),
};

const op_declaration project_declaration = {fields, .field_count = COUNT_OF(fields),
                                            .applies_adapters = true};
