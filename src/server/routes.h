/* Which handler answers which request. */
#pragma once

#include "server/http/router.h"

extern const http_router server_routes;
