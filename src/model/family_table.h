/* Which family a model's files belong to. */
#pragma once

#include "model/families/family.h"

/* Also gives the settings their defaults. NULL, naming what baton runs, if there is none. */
const family *family_choose(source *files);
/* Whether GGUF files of that architecture run as a family of the same name. */
bool family_covers(const family *chosen, const char *architecture);
