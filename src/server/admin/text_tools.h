/* POST /tokenize, /detokenize and /apply-template, in llama-server's shape. They run no model. */
#pragma once

#include "server/http/exchange.h"

route_handler text_tools_tokenize;
route_handler text_tools_detokenize;
route_handler text_tools_apply_template;
