/* The certificate and key that the server speaks TLS with. They are checked here because
 * libmicrohttpd does not say why it refuses them. */
#pragma once

#include "base/buffer.h"
#include "catalog/server_options.h"

/* Both are PEM text, or both are empty when there is no TLS. Start from {0}. */
typedef struct {
    buffer certificates;
    buffer key;
} tls_identity;

/* Free it even after a failure. */
bool tls_identity_read(tls_identity *identity, const server_options *options, baton_error *error);
void tls_identity_free(tls_identity *identity);
