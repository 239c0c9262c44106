#include "base/digest.h"

/* Unlike their successors, these calls cannot fail, allocate or read a configuration file. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

digest digest_extend(digest earlier, const void *bytes, size_t size)
{
    SHA256_CTX context;
    digest result;
    SHA256_Init(&context);
    SHA256_Update(&context, earlier.bytes, sizeof earlier.bytes);
    SHA256_Update(&context, bytes, size);
    SHA256_Final(result.bytes, &context);
    return result;
}
