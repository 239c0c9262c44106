/* Authenticated encryption of the disk tier's files, by libcrypto. One thread at a time may use a
 * cipher. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

typedef struct evp_cipher_ctx_st cipher;

/* What is stored beside the encrypted bytes. */
typedef struct {
    uint8_t nonce[12];
    uint8_t tag[16];
} cipher_seal;

typedef struct {
    digest key;             /* Its first half is used. */
    const void *associated; /* Not encrypted, but the tag covers it. */
    uint32_t associated_size;
    void *bytes; /* Changed in place. */
    uint32_t size;
} cipher_message;

cipher *cipher_open(baton_error *error);
void cipher_close(cipher *self);

/* The nonce is random, since a GPU may give other bytes for a key that has been used before. */
bool cipher_encrypt(cipher *self, const cipher_message *message, cipher_seal *seal);
/* False unless all is as it was encrypted. The bytes then mean nothing. */
bool cipher_decrypt(cipher *self, const cipher_message *message, cipher_seal seal);
