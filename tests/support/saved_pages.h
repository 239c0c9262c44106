/* For tests that go to the disk cache's files themselves. */
#pragma once

#include "cache/disk_store.h"

/* As docs/scheduling.md gives the format. */
#define SAVED_HEADER_BYTES 76

/* Of the model whose pages are in this cache folder. */
digest saved_model_identity(const char *folder);
