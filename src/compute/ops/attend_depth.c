#include "compute/ops/attend_depth.h"

#include "base/numeric.h"

#define OP_STRUCT attend_depth_op
#define QUERY_FIELDS(i) \
    POINTER_FIELD(ROLE_FLOATS, queries[i].query), NUMBER_FIELD(queries[i].output)

static const op_field fields[] = {
    NUMBER_FIELD(source_count),
    NUMBER_FIELD(sources),
    NUMBER_FIELD(epsilon),
    NUMBER_FIELD(query_count),
    QUERY_FIELDS(0),
    QUERY_FIELDS(1),
    QUERY_FIELDS(2),
};

const op_declaration attend_depth_declaration = {fields, .field_count = COUNT_OF(fields)};
