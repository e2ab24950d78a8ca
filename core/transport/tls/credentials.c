/*
 * Reads the key or the certificates, from the context's options or else from the files that its
 * settings name. Whatever is wrong with them fails the context, and no error quotes their bytes.
 */
#include "transport/tls/credentials.h"

#include "base/error.h"
#include "transport/tls/openssl.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LEAST_KEY = 32,
    /* What may be left of random bytes whose ends happen to look like those of a line of text. */
    LEAST_TRIMMED_RANDOM_KEY = 27,
    LARGEST_INPUT = 4 * SN_MIB
};

/* A key or some PEM, and words for where it came from. */
struct input {
    const char *data;
    size_t size;
    char *owned;
    char origin[200];
};

/* Where an input may come from. */
struct source {
    const char *option;
    const void *given;
    size_t size;
    enum sn_setting setting;
};

struct sources {
    const struct sn_settings *settings;
    struct source key, certificate, private_key, ca;
};

/* ---- Inputs ---- */

static bool is_set(const struct sources *sources, const struct source *source)
{
    return source->given || sources->settings->number[source->setting];
}

static int32_t refuse(const struct input *input, const char *problem)
{
    return SN_FAIL(SENNIT_ERR_BAD_SETTING, "%s %s.", input->origin, problem);
}

static int32_t refuse_for_openssl(const struct input *input)
{
    return SN_FAIL(SENNIT_ERR_BAD_SETTING, "%s cannot be used: %s.", input->origin,
                   sn_openssl_reason_text());
}

/* Reads to the end, since a secret may come through a pipe, but stops just past the limit. */
static int32_t read_file(struct input *input, const char *path)
{
    if (!(input->data = input->owned = malloc(LARGEST_INPUT + 1)))
        return sn_fail_memory();
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    ssize_t got = fd < 0 ? -1 : 1;
    while (fd >= 0 && input->size <= LARGEST_INPUT && (got > 0 || (got < 0 && errno == EINTR))) {
        got = read(fd, input->owned + input->size, LARGEST_INPUT + 1 - input->size);
        input->size += got > 0 ? (size_t)got : 0;
    }
    int error = errno;
    if (fd >= 0)
        close(fd);
    char buffer[128];
    if (got < 0)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING, "%s cannot be read: %s.", input->origin,
                       sn_errno_text(error, buffer, sizeof buffer));
    return SENNIT_OK;
}

/* Someone may have given the key itself in place of its file. */
static struct sn_quoted quote_path(const char *path)
{
    bool may_be_key = strlen(path) >= LEAST_KEY && path[0] != '/' && !strchr(path, '.');
    return sn_quote(may_be_key ? "..." : path);
}

/* An input that is not set has no data. Even after a failure it must be wiped. */
static int32_t load(struct input *input, const struct sources *sources, const struct source *source)
{
    struct sn_text origin = sn_text_on(input->origin, sizeof input->origin);
    int32_t status = SENNIT_OK;
    if (source->given) {
        sn_text_add(&origin, "The option %s", source->option);
        input->data = source->given;
        input->size = source->size;
    } else if (is_set(sources, source)) {
        sennit_setting_info setting;
        sn_settings_describe(sources->settings, source->setting, &setting);
        sn_text_add(&origin, "The file \"%s\" of the setting %s (%s)",
                    quote_path(setting.value).text, setting.name, setting.variable);
        status = read_file(input, setting.value);
    }
    return status >= 0 && input->size > LARGEST_INPUT ? refuse(input, "is larger than 4 MiB")
                                                      : status;
}

static void wipe(struct input *input)
{
    if (input->owned)
        explicit_bzero(input->owned, input->size);
    free(input->owned);
}

/* ---- A cluster key ---- */

static bool is_text(struct sn_span key)
{
    for (size_t i = 0; i < key.size; i++) {
        if ((uint8_t)key.data[i] < ' ' || (uint8_t)key.data[i] > '~')
            return false;
    }
    return true;
}

/* Drops what editors add to a line: a byte-order mark, and line ends. */
static struct sn_span trim_key(const struct input *input)
{
    static const char mark[] = "\xef\xbb\xbf";
    struct sn_span key = {input->data, input->size};
    if (key.size >= strlen(mark) && memcmp(key.data, mark, strlen(mark)) == 0)
        key = (struct sn_span){key.data + strlen(mark), key.size - strlen(mark)};
    while (key.size > 0 && (key.data[key.size - 1] == '\n' || key.data[key.size - 1] == '\r'))
        key.size--;
    return key;
}

/* The derivation is HKDF-Extract, which makes a key of TLS's length from bytes of any kind. */
static int32_t use_key(struct sn_credentials *credentials, const struct input *input)
{
    static const char salt[] = "sennit cluster key";
    struct sn_span key = trim_key(input);
    if (input->size < LEAST_KEY || key.size < (is_text(key) ? LEAST_KEY : LEAST_TRIMMED_RANDOM_KEY))
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "%s has %zu bytes, and a key needs at least %u. Make one with: "
                       "openssl rand -hex 32",
                       input->origin, key.size, LEAST_KEY);
    if (!sn_ssl.HMAC(sn_ssl.EVP_sha256(), salt, (int)strlen(salt), (const uint8_t *)key.data,
                     key.size, credentials->key, NULL))
        return refuse_for_openssl(input);
    return SENNIT_OK;
}

/* ---- Certificates ---- */

/* OpenSSL would otherwise ask at the terminal. */
static int decline_passphrase(char *passphrase, int capacity, int writing, void *was_asked)
{
    (void)passphrase, (void)capacity, (void)writing;
    *(bool *)was_asked = true;
    return -1;
}

static bool add_to_chain(SSL_CTX *context, X509 *certificate, bool is_first)
{
    return is_first ? sn_ssl.SSL_CTX_use_certificate(context, certificate)
                    : sn_ssl.SSL_CTX_ctrl(context, SN_SSL_CTRL_CHAIN_CERT, 1, certificate);
}

static bool add_to_trusted(SSL_CTX *context, X509 *certificate, bool is_first)
{
    (void)is_first;
    return sn_ssl.X509_STORE_add_cert(sn_ssl.SSL_CTX_get_cert_store(context), certificate);
}

static int32_t use_each_certificate(SSL_CTX *context, const struct input *input,
                                    bool (*add)(SSL_CTX *context, X509 *certificate, bool is_first))
{
    BIO *pem = sn_ssl.BIO_new_mem_buf(input->data, (int)input->size);
    if (!pem)
        return sn_fail_memory();
    bool added = true, was_asked = false;
    size_t count = 0;
    for (X509 *next;
         added && (next = sn_ssl.PEM_read_bio_X509_AUX(pem, NULL, decline_passphrase, &was_asked));
         count++) {
        added = add(context, next, count == 0);
        sn_ssl.X509_free(next);
    }
    sn_ssl.BIO_free(pem);
    if (!added)
        return refuse_for_openssl(input);
    if (sn_openssl_reason() != SN_PEM_R_NO_START_LINE)
        return refuse(input, "has a certificate that is damaged or cut short");
    return count > 0 ? SENNIT_OK : refuse(input, "has no certificate in PEM");
}

static int32_t use_private_key(SSL_CTX *context, const struct input *input)
{
    BIO *pem = sn_ssl.BIO_new_mem_buf(input->data, (int)input->size);
    if (!pem)
        return sn_fail_memory();
    bool was_asked = false;
    EVP_PKEY *key = sn_ssl.PEM_read_bio_PrivateKey(pem, NULL, decline_passphrase, &was_asked);
    sn_ssl.BIO_free(pem);
    if (!key)
        return refuse(input, was_asked ? "has a private key that needs a passphrase; remove that "
                                         "with: openssl pkey"
                                       : "has no private key in PEM; the setting tls_private_key "
                                         "names the file that has it");
    bool fits =
        sn_ssl.SSL_CTX_use_PrivateKey(context, key) && sn_ssl.SSL_CTX_check_private_key(context);
    sn_ssl.EVP_PKEY_free(key);
    return fits ? SENNIT_OK
                : refuse(input, "has a private key that is not that of the first certificate");
}

/* Whatever the user names is trusted, be it a root, an intermediate or the peer's own. */
static int32_t use_authorities(SSL_CTX *context, const struct input *input)
{
    if (!input->data)
        return sn_ssl.SSL_CTX_set_default_verify_paths(context) ? SENNIT_OK : sn_fail_memory();
    sn_ssl.X509_STORE_set_flags(sn_ssl.SSL_CTX_get_cert_store(context),
                                SN_X509_V_FLAG_PARTIAL_CHAIN);
    return use_each_certificate(context, input, add_to_trusted);
}

/* ---- The whole ---- */

struct inputs {
    struct input key, certificate, private_key, ca;
};

static int32_t use_certificates(SSL_CTX *context, const struct inputs *inputs)
{
    int32_t status = use_authorities(context, &inputs->ca);
    if (status < 0 || !inputs->certificate.data ||
        (status = use_each_certificate(context, &inputs->certificate, add_to_chain)) < 0)
        return status;
    return use_private_key(context,
                           inputs->private_key.data ? &inputs->private_key : &inputs->certificate);
}

/*
 * With no tickets, every link has a handshake of its own. The ciphers are those whose hash is the
 * cluster key's. The system's configuration may have allowed that key without a fresh exchange.
 */
static bool restrict_protocol(SSL_CTX *context)
{
    sn_ssl.SSL_CTX_clear_options(context,
                                 SN_SSL_OP_ALLOW_NO_DHE_KEX | SN_SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    return sn_ssl.SSL_CTX_ctrl(context, SN_SSL_CTRL_SET_MIN_PROTO_VERSION, SN_TLS1_3_VERSION,
                               NULL) &&
           sn_ssl.SSL_CTX_ctrl(context, SN_SSL_CTRL_SET_MAX_PROTO_VERSION, SN_TLS1_3_VERSION,
                               NULL) &&
           sn_ssl.SSL_CTX_set_num_tickets(context, 0) &&
           sn_ssl.SSL_CTX_set_ciphersuites(context,
                                           "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256");
}

static int32_t use_inputs(struct sn_credentials *credentials, const struct inputs *inputs)
{
    if (!sn_openssl_enter())
        return sn_openssl_fail_gone();
    int32_t status;
    credentials->context = sn_ssl.SSL_CTX_new(sn_ssl.TLS_method());
    if (!credentials->context || !restrict_protocol(credentials->context))
        status = SN_FAIL(SENNIT_ERR_SYSTEM, "OpenSSL cannot provide TLS 1.3: %s.",
                         sn_openssl_reason_text());
    else if (credentials->kind == SN_TLS_KEY)
        status = use_key(credentials, &inputs->key);
    else
        status = use_certificates(credentials->context, inputs);
    sn_openssl_clear_and_leave();
    return status;
}

static int32_t fill(struct sn_credentials *credentials, const struct sources *sources)
{
    struct inputs inputs = {0};
    int32_t status = load(&inputs.key, sources, &sources->key);
    if (status >= 0 && (status = load(&inputs.certificate, sources, &sources->certificate)) >= 0 &&
        (status = load(&inputs.private_key, sources, &sources->private_key)) >= 0 &&
        (status = load(&inputs.ca, sources, &sources->ca)) >= 0)
        status = use_inputs(credentials, &inputs);
    wipe(&inputs.key);
    wipe(&inputs.certificate);
    wipe(&inputs.private_key);
    wipe(&inputs.ca);
    return status;
}

/* Any setting that is about certificates turns them on, so that none is ignored in silence. */
static int32_t choose(struct sn_credentials *chosen, const struct sources *sources)
{
    const struct sn_settings *settings = sources->settings;
    struct sn_span name = sn_span_of(settings->text[SN_SETTING_TLS_SERVER_NAME]);
    bool has_key = is_set(sources, &sources->key), has_ca = is_set(sources, &sources->ca);
    chosen->has_certificate = is_set(sources, &sources->certificate);
    chosen->verifies_clients = settings->number[SN_SETTING_TLS_CLIENT_AUTH];
    chosen->takes_any_name = sn_parse_is(name, "any");
    chosen->server_name = sn_parse_is(name, "auto") ? NULL : name.data;
    bool about_certificates =
        chosen->has_certificate || has_ca || chosen->verifies_clients || chosen->server_name;

    if (is_set(sources, &sources->private_key) && !chosen->has_certificate)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "A private key needs its certificate: set tls_certificate too.");
    if (has_key && about_certificates)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "A context takes a cluster key or certificates, and not both: leave out "
                       "key_file, or the settings that begin with tls_.");
    if (!has_ca && (chosen->verifies_clients || chosen->takes_any_name))
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "The setting %s needs tls_ca, since anyone can get a certificate that the "
                       "system's store trusts.",
                       chosen->verifies_clients ? "tls_client_auth" : "tls_server_name=any");
    if (has_key)
        chosen->kind = SN_TLS_KEY;
    else if (about_certificates || settings->number[SN_SETTING_TLS] != SN_SETTING_AUTO)
        chosen->kind = SN_TLS_CERTIFICATES;
    return SENNIT_OK;
}

static struct source pem_source(const char *option, const char *pem, enum sn_setting setting)
{
    return (struct source){option, pem, pem ? strlen(pem) : 0, setting};
}

int32_t sn_credentials_create(const struct sn_settings *settings,
                              const sennit_context_options *options, struct sn_credentials **result)
{
    const struct sources sources = {
        settings,
        {"key", options->key, options->key_size, SN_SETTING_KEY_FILE},
        pem_source("certificate_pem", options->certificate_pem, SN_SETTING_TLS_CERTIFICATE),
        pem_source("private_key_pem", options->private_key_pem, SN_SETTING_TLS_PRIVATE_KEY),
        pem_source("ca_pem", options->ca_pem, SN_SETTING_TLS_CA)};
    struct sn_credentials chosen = {0};
    int32_t status = choose(&chosen, &sources);
    *result = NULL;
    if (status < 0 || chosen.kind == SN_TLS_NONE || (status = sn_openssl_load()) < 0)
        return status;
    struct sn_credentials *credentials = malloc(sizeof *credentials);
    if (!credentials)
        return sn_fail_memory();
    *credentials = chosen;
    if ((status = fill(credentials, &sources)) < 0)
        sn_credentials_free(credentials);
    else
        *result = credentials;
    return status;
}

void sn_credentials_free(struct sn_credentials *credentials)
{
    if (!credentials)
        return;
    if (sn_openssl_enter()) {
        sn_ssl.SSL_CTX_free(credentials->context);
        sn_openssl_leave();
    }
    explicit_bzero(credentials, sizeof *credentials);
    free(credentials);
}
