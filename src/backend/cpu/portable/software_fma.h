/* A fused multiply-add for CPUs that have none, with the bits of those that do. */
#pragma once

typedef float four_floats __attribute__((vector_size(4 * sizeof(float))));

four_floats software_fma(four_floats a, four_floats b, four_floats c);
