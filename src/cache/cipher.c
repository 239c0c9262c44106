#include "cache/cipher.h"

#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/numeric.h"
#include "base/os/entropy.h"

#define PIECE_BYTES (1U << 30) /* libcrypto counts in an int. */

/* A restore goes at the cipher's speed, and this one is nearly twice as fast as GCM where libcrypto
 * has no wide carry-less products. */
cipher *cipher_open(baton_error *error)
{
    cipher *self = EVP_CIPHER_CTX_new();
    if (self && EVP_CipherInit_ex(self, EVP_aes_128_ocb(), NULL, NULL, NULL, 1) == 1)
        return self;
    error_fill(error, BATON_ERROR_UNSUPPORTED, NULL, "libcrypto does not provide AES-128-OCB");
    ERR_clear_error();
    cipher_close(self);
    return NULL;
}

void cipher_close(cipher *self)
{
    EVP_CIPHER_CTX_free(self);
}

static bool message_start(cipher *self, const cipher_message *message, const uint8_t *nonce,
                          bool encrypts)
{
    int count;
    return EVP_CipherInit_ex(self, NULL, NULL, message->key.bytes, nonce, encrypts) == 1 &&
           EVP_CipherUpdate(self, NULL, &count, message->associated,
                            (int)message->associated_size) == 1;
}

/* libcrypto holds back a last part of a block until the end. */
static bool message_run(cipher *self, const cipher_message *message)
{
    uint8_t *bytes = message->bytes, *out = bytes;
    int count;
    for (size_t at = 0; at < message->size; at += PIECE_BYTES, out += count) {
        int size = (int)MIN(PIECE_BYTES, message->size - at);
        if (EVP_CipherUpdate(self, out, &count, bytes + at, size) != 1)
            return false;
    }
    return EVP_CipherFinal_ex(self, out, &count) == 1 && out + count == bytes + message->size;
}

bool cipher_encrypt(cipher *self, const cipher_message *message, cipher_seal *seal)
{
    return entropy_fill(seal->nonce, sizeof seal->nonce) &&
           message_start(self, message, seal->nonce, true) && message_run(self, message) &&
           EVP_CIPHER_CTX_ctrl(self, EVP_CTRL_AEAD_GET_TAG, sizeof seal->tag, seal->tag) == 1;
}

bool cipher_decrypt(cipher *self, const cipher_message *message, cipher_seal seal)
{
    return message_start(self, message, seal.nonce, false) &&
           EVP_CIPHER_CTX_ctrl(self, EVP_CTRL_AEAD_SET_TAG, sizeof seal.tag, seal.tag) == 1 &&
           message_run(self, message);
}
