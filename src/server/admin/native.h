/* The routes that belong to no vendor's protocol: the engine's state, and text utilities that
 * have llama-server's shape. */
#pragma once

#include "server/http/exchange.h"

route_handler native_health;
route_handler native_list_slots;
route_handler native_resize_slots;
route_handler native_fit;
route_handler native_tokenize;
route_handler native_detokenize;
route_handler native_apply_template;
