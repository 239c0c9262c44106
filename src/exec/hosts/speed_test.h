/* Timing a device on a matrix of zeros that is larger than most caches. */
#pragma once

#include "compute/backend.h"

#define SPEED_TEST_MOST_ROWS 96

typedef struct speed_test speed_test;

speed_test *speed_test_open(const char *device, uint32_t threads, tensor_type type,
                            baton_error *error);
/* Multiplies so many rows for a fraction of a second. Speeds are in GB of weights a second. */
bool speed_test_run(speed_test *self, uint32_t rows, double *best, double *mean,
                    baton_error *error);
/* Takes NULL. */
void speed_test_close(speed_test *self);
