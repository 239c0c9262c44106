#include "compute/ops/route.h"

#include "base/numeric.h"

#define OP_STRUCT route_op

static const op_field fields[] = {
    NUMBER_FIELD(scores),
    NUMBER_FIELD(count),
    NUMBER_FIELD(chosen),
    NUMBER_FIELD(affinity),
    POINTER_FIELD(ROLE_FLOATS, bias),
    NUMBER_FIELD(groups),
    NUMBER_FIELD(groups_chosen),
    NUMBER_FIELD(renormalise),
    NUMBER_FIELD(epsilon),
    NUMBER_FIELD(scale),
    POINTER_FIELD(ROLE_FLOATS, scales),
    NUMBER_FIELD(ids),
    NUMBER_FIELD(shares),
    NUMBER_FIELD(ids_are_given),
};

const op_declaration route_declaration = {fields, .field_count = COUNT_OF(fields)};
