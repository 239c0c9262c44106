#include "base/build_name.h"

const char build_name[] = "emulated";
