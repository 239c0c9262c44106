#include "server/http/tls.h"

#include <microhttpd.h>
#include <openssl/pem.h>

#include "base/file.h"

#define CERTIFICATE_FLAG "ssl-cert-file"
#define KEY_FLAG "ssl-key-file"

static bool read_named(const char *path, const char *flag, buffer *out, baton_error *error)
{
    if (!path)
        return error_invalid(error, flag, "is needed too: TLS takes a certificate and its key");
    return file_read_text(path, out, error) || error_invalid(error, flag, "%s", error->message);
}

static bool pair_check(const tls_identity *identity, const server_options *options,
                       baton_error *error)
{
    BIO *certificate_text = BIO_new_mem_buf(buffer_string(&identity->certificates), -1);
    BIO *key_text = BIO_new_mem_buf(buffer_string(&identity->key), -1);
    /* With no passphrase at all, OpenSSL would ask for one on the terminal. */
    X509 *certificate = PEM_read_bio_X509(certificate_text, NULL, NULL, "");
    EVP_PKEY *key = PEM_read_bio_PrivateKey(key_text, NULL, NULL, "");
    bool ok = true;
    if (!certificate)
        ok = error_invalid(error, CERTIFICATE_FLAG, "%s: holds no PEM certificate",
                           options->tls_certificate_file);
    else if (!key)
        ok = error_invalid(error, KEY_FLAG, "%s: holds no PEM private key without a passphrase",
                           options->tls_key_file);
    else if (X509_check_private_key(certificate, key) != 1)
        ok = error_invalid(error, KEY_FLAG, "%s: is not the key of the first certificate in %s",
                           options->tls_key_file, options->tls_certificate_file);
    EVP_PKEY_free(key);
    X509_free(certificate);
    BIO_free(key_text);
    BIO_free(certificate_text);
    return ok;
}

bool tls_identity_read(tls_identity *identity, const server_options *options, baton_error *error)
{
    if (!options->tls_certificate_file && !options->tls_key_file)
        return true;
    if (MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES)
        return error_invalid(error, CERTIFICATE_FLAG, "this libmicrohttpd was built without TLS");
    return read_named(options->tls_certificate_file, CERTIFICATE_FLAG, &identity->certificates,
                      error) &&
           read_named(options->tls_key_file, KEY_FLAG, &identity->key, error) &&
           pair_check(identity, options, error);
}

void tls_identity_free(tls_identity *identity)
{
    buffer_free(&identity->certificates);
    buffer_free(&identity->key);
}
