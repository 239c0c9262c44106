/* The fields that favour or rule out particular tokens. */
#pragma once

#include "server/api/common/settings/extensions.h"

/* `logit_bias`, `allowed_token_ids` and `bad_words`. */
bool biases_read(const field *object, api_kind api, chat_request *request);
