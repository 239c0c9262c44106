/* Results to compare with, which an emulator would take long to compute. Where BATON_RECORDINGS
 * names a folder, a native run of a test leaves them there, and an emulated run then reads them. */
#pragma once

#include "support/testing.h"

/* False if there is no such recording: then compute the values, and write them. */
bool recording_read(const char *name, size_t number, float *values, size_t count);
void recording_write(const char *name, size_t number, const float *values, size_t count);
