/* GGUF files at URLs outside the Hub. Each has a folder where huggingface_hub keeps other
 * programs' files:
 *
 *     ASSETS/baton/ADDRESS-QUERY/url                  the URL, without a password or query
 *                                NAME.gguf            and any other parts, once they are whole
 *                                NAME.gguf.incomplete
 *                                NAME.gguf.version    the size and the ETag or date of its bytes
 *
 * ADDRESS and QUERY are hashes, since a query may be a secret. No token is sent. */
#pragma once

#include "hub/hub.h"
#include "hub/local_models.h"
#include "hub/removal.h"

/* Sets the path of `found`. */
bool url_model_fetch(const char *url, const hub_fetch_options *fetching, hub_model *found,
                     baton_error *error);
bool url_model_list(local_models *models, baton_error *error);
/* Without a query, it removes the downloads with any. */
bool url_model_remove(const char *url, removal_report *report, baton_error *error);
