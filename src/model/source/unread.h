/* The settings that a family did not read. Running without one may change the result. No state. */
#pragma once

#include "model/source/source.h"

/* Refuses the first that matters, by name. Call it once the tower is built. */
bool unread_settings_check(source *files);
