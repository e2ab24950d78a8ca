/*
 * The part of OpenSSL 3's ABI that the library uses, declared here so that every build has TLS,
 * whether or not the headers are installed. tests/unit/test_openssl.c holds it against them.
 */
#ifndef SN_TRANSPORT_TLS_OPENSSL_H
#define SN_TRANSPORT_TLS_OPENSSL_H

#include "base/basics.h"

typedef struct asn1_string_st ASN1_STRING;
typedef struct bio_method_st BIO_METHOD;
typedef struct bio_st BIO;
typedef struct evp_md_st EVP_MD;
typedef struct evp_pkey_st EVP_PKEY;
typedef struct GENERAL_NAME_st GENERAL_NAME;
typedef struct ossl_init_settings_st OPENSSL_INIT_SETTINGS;
typedef struct ssl_cipher_st SSL_CIPHER;
typedef struct ssl_ctx_st SSL_CTX;
typedef struct ssl_method_st SSL_METHOD;
typedef struct ssl_session_st SSL_SESSION;
typedef struct ssl_st SSL;
typedef struct stack_st OPENSSL_STACK;
typedef struct stack_st_GENERAL_NAME GENERAL_NAMES;
typedef struct X509_name_entry_st X509_NAME_ENTRY;
typedef struct X509_name_st X509_NAME;
typedef struct x509_st X509;
typedef struct x509_store_ctx_st X509_STORE_CTX;
typedef struct x509_store_st X509_STORE;

typedef int sn_password_callback(char *, int, int, void *);
typedef int sn_use_psk_callback(SSL *, const EVP_MD *, const uint8_t **, size_t *, SSL_SESSION **);
typedef int sn_find_psk_callback(SSL *, const uint8_t *, size_t, SSL_SESSION **);
typedef int sn_alpn_callback(SSL *, const uint8_t **, uint8_t *, const uint8_t *, unsigned, void *);

/* Each is known here with the prefix SN_. */
#define SN_OPENSSL_CONSTANTS(X)                                                                    \
    X(BIO_CTRL_FLUSH, 11)                                                                          \
    X(BIO_FLAGS_READ, 0x01)                                                                        \
    X(BIO_FLAGS_SHOULD_RETRY, 0x08)                                                                \
    X(BIO_TYPE_SOURCE_SINK, 0x400)                                                                 \
    X(ERR_REASON_MASK, 0x7fffff)                                                                   \
    X(ERR_R_MALLOC_FAILURE, 0xc0100)                                                               \
    X(GEN_DNS, 2)                                                                                  \
    X(GEN_EMAIL, 1)                                                                                \
    X(GEN_URI, 6)                                                                                  \
    X(NID_commonName, 13)                                                                          \
    X(NID_subject_alt_name, 85)                                                                    \
    X(OPENSSL_INIT_NO_ATEXIT, 0x80000)                                                             \
    X(PEM_R_NO_START_LINE, 108)                                                                    \
    X(SSL_AD_BAD_CERTIFICATE, 42)                                                                  \
    X(SSL_AD_CERTIFICATE_EXPIRED, 45)                                                              \
    X(SSL_AD_CERTIFICATE_REQUIRED, 116)                                                            \
    X(SSL_AD_DECRYPT_ERROR, 51)                                                                    \
    X(SSL_AD_ILLEGAL_PARAMETER, 47)                                                                \
    X(SSL_AD_REASON_OFFSET, 1000)                                                                  \
    X(SSL_AD_UNKNOWN_CA, 48)                                                                       \
    X(SSL_AD_UNSUPPORTED_CERTIFICATE, 43)                                                          \
    X(SSL_CTRL_CHAIN_CERT, 89)                                                                     \
    X(SSL_CTRL_SET_MAX_PROTO_VERSION, 124)                                                         \
    X(SSL_CTRL_SET_MIN_PROTO_VERSION, 123)                                                         \
    X(SSL_KEY_UPDATE_NOT_REQUESTED, 0)                                                             \
    X(SSL_OP_ALLOW_NO_DHE_KEX, 1 << 10)                                                            \
    X(SSL_OP_ENABLE_MIDDLEBOX_COMPAT, 1 << 20)                                                     \
    X(SSL_R_BINDER_DOES_NOT_VERIFY, 253)                                                           \
    X(SSL_R_CERTIFICATE_VERIFY_FAILED, 134)                                                        \
    X(SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE, 199)                                                \
    X(SSL_TLSEXT_ERR_ALERT_FATAL, 2)                                                               \
    X(SSL_TLSEXT_ERR_OK, 0)                                                                        \
    X(SSL_VERIFY_FAIL_IF_NO_PEER_CERT, 2)                                                          \
    X(SSL_VERIFY_NONE, 0)                                                                          \
    X(SSL_VERIFY_PEER, 1)                                                                          \
    X(TLS1_3_VERSION, 0x304)                                                                       \
    X(X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, 4)                                                     \
    X(X509_V_ERR_CERT_HAS_EXPIRED, 10)                                                             \
    X(X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT, 18)                                                  \
    X(X509_V_ERR_HOSTNAME_MISMATCH, 62)                                                            \
    X(X509_V_ERR_IP_ADDRESS_MISMATCH, 64)                                                          \
    X(X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN, 19)                                                    \
    X(X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY, 20)                                            \
    X(X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE, 21)                                              \
    X(X509_V_FLAG_PARTIAL_CHAIN, 0x80000)                                                          \
    X(X509_V_OK, 0)

/* The result, the name and the parameters of each. */
#define SN_OPENSSL_FUNCTIONS(X)                                                                    \
    X(const uint8_t *, ASN1_STRING_get0_data, const ASN1_STRING *)                                 \
    X(int, ASN1_STRING_length, const ASN1_STRING *)                                                \
    X(int, ASN1_STRING_to_UTF8, uint8_t **, const ASN1_STRING *)                                   \
    X(int, BIO_free, BIO *)                                                                        \
    X(void *, BIO_get_data, BIO *)                                                                 \
    X(BIO_METHOD *, BIO_meth_new, int, const char *)                                               \
    X(int, BIO_meth_set_ctrl, BIO_METHOD *, long (*)(BIO *, int, long, void *))                    \
    X(int, BIO_meth_set_read_ex, BIO_METHOD *, int (*)(BIO *, char *, size_t, size_t *))           \
    X(int, BIO_meth_set_write_ex, BIO_METHOD *, int (*)(BIO *, const char *, size_t, size_t *))    \
    X(BIO *, BIO_new, const BIO_METHOD *)                                                          \
    X(BIO *, BIO_new_mem_buf, const void *, int)                                                   \
    X(void, BIO_set_data, BIO *, void *)                                                           \
    X(void, BIO_set_flags, BIO *, int)                                                             \
    X(void, CRYPTO_free, void *, const char *, int)                                                \
    X(void, ERR_clear_error, void)                                                                 \
    X(unsigned long, ERR_peek_last_error, void)                                                    \
    X(const char *, ERR_reason_error_string, unsigned long)                                        \
    X(void, EVP_PKEY_free, EVP_PKEY *)                                                             \
    X(const EVP_MD *, EVP_sha256, void)                                                            \
    X(void *, GENERAL_NAME_get0_value, const GENERAL_NAME *, int *)                                \
    X(void, GENERAL_NAMES_free, GENERAL_NAMES *)                                                   \
    X(uint8_t *, HMAC, const EVP_MD *, const void *, int, const uint8_t *, size_t, uint8_t *,      \
      unsigned *)                                                                                  \
    X(int, OPENSSL_atexit, void (*)(void))                                                         \
    X(int, OPENSSL_init_ssl, uint64_t, const OPENSSL_INIT_SETTINGS *)                              \
    X(int, OPENSSL_sk_num, const OPENSSL_STACK *)                                                  \
    X(void *, OPENSSL_sk_value, const OPENSSL_STACK *, int)                                        \
    X(EVP_PKEY *, PEM_read_bio_PrivateKey, BIO *, EVP_PKEY **, sn_password_callback *, void *)     \
    X(X509 *, PEM_read_bio_X509_AUX, BIO *, X509 **, sn_password_callback *, void *)               \
    X(const SSL_CIPHER *, SSL_CIPHER_find, SSL *, const uint8_t *)                                 \
    X(int, SSL_CTX_check_private_key, const SSL_CTX *)                                             \
    X(uint64_t, SSL_CTX_clear_options, SSL_CTX *, uint64_t)                                        \
    X(long, SSL_CTX_ctrl, SSL_CTX *, int, long, void *)                                            \
    X(void, SSL_CTX_free, SSL_CTX *)                                                               \
    X(X509_STORE *, SSL_CTX_get_cert_store, const SSL_CTX *)                                       \
    X(SSL_CTX *, SSL_CTX_new, const SSL_METHOD *)                                                  \
    X(void, SSL_CTX_set_alpn_select_cb, SSL_CTX *, sn_alpn_callback *, void *)                     \
    X(int, SSL_CTX_set_ciphersuites, SSL_CTX *, const char *)                                      \
    X(int, SSL_CTX_set_default_verify_paths, SSL_CTX *)                                            \
    X(int, SSL_CTX_set_num_tickets, SSL_CTX *, size_t)                                             \
    X(int, SSL_CTX_use_certificate, SSL_CTX *, X509 *)                                             \
    X(int, SSL_CTX_use_PrivateKey, SSL_CTX *, EVP_PKEY *)                                          \
    X(void, SSL_SESSION_free, SSL_SESSION *)                                                       \
    X(SSL_SESSION *, SSL_SESSION_new, void)                                                        \
    X(int, SSL_SESSION_set1_master_key, SSL_SESSION *, const uint8_t *, size_t)                    \
    X(int, SSL_SESSION_set_cipher, SSL_SESSION *, const SSL_CIPHER *)                              \
    X(int, SSL_SESSION_set_protocol_version, SSL_SESSION *, int)                                   \
    X(int, SSL_do_handshake, SSL *)                                                                \
    X(void, SSL_free, SSL *)                                                                       \
    X(int, SSL_free_buffers, SSL *)                                                                \
    X(void, SSL_get0_alpn_selected, const SSL *, const uint8_t **, unsigned *)                     \
    X(X509 *, SSL_get0_peer_certificate, const SSL *)                                              \
    X(BIO *, SSL_get_rbio, const SSL *)                                                            \
    X(long, SSL_get_verify_result, const SSL *)                                                    \
    X(int, SSL_key_update, SSL *, int)                                                             \
    X(SSL *, SSL_new, SSL_CTX *)                                                                   \
    X(int, SSL_pending, const SSL *)                                                               \
    X(int, SSL_read_ex, SSL *, void *, size_t, size_t *)                                           \
    X(int, SSL_session_reused, const SSL *)                                                        \
    X(int, SSL_set1_host, SSL *, const char *)                                                     \
    X(void, SSL_set_accept_state, SSL *)                                                           \
    X(int, SSL_set_alpn_protos, SSL *, const uint8_t *, unsigned)                                  \
    X(void, SSL_set_bio, SSL *, BIO *, BIO *)                                                      \
    X(void, SSL_set_connect_state, SSL *)                                                          \
    X(void, SSL_set_hostflags, SSL *, unsigned)                                                    \
    X(void, SSL_set_psk_find_session_callback, SSL *, sn_find_psk_callback *)                      \
    X(void, SSL_set_psk_use_session_callback, SSL *, sn_use_psk_callback *)                        \
    X(void, SSL_set_verify, SSL *, int, int (*)(int, X509_STORE_CTX *))                            \
    X(int, SSL_write_ex, SSL *, const void *, size_t, size_t *)                                    \
    X(const SSL_METHOD *, TLS_method, void)                                                        \
    X(ASN1_STRING *, X509_NAME_ENTRY_get_data, const X509_NAME_ENTRY *)                            \
    X(X509_NAME_ENTRY *, X509_NAME_get_entry, const X509_NAME *, int)                              \
    X(int, X509_NAME_get_index_by_NID, const X509_NAME *, int, int)                                \
    X(int, X509_STORE_add_cert, X509_STORE *, X509 *)                                              \
    X(int, X509_STORE_set_flags, X509_STORE *, unsigned long)                                      \
    X(void, X509_free, X509 *)                                                                     \
    X(void *, X509_get_ext_d2i, const X509 *, int, int *, int *)                                   \
    X(X509_NAME *, X509_get_subject_name, const X509 *)                                            \
    X(const char *, X509_verify_cert_error_string, long)

#define SN_OPENSSL_ENUMERATOR(name, value) SN_##name = (value),
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define SN_OPENSSL_POINTER(result, name, ...) result (*name)(__VA_ARGS__);

enum {
    SN_OPENSSL_CONSTANTS(SN_OPENSSL_ENUMERATOR)
};

extern struct sn_openssl {
    SN_OPENSSL_FUNCTIONS(SN_OPENSSL_POINTER)
} sn_ssl;

/* Loads it for the whole process, unless that has been done. */
int32_t sn_openssl_load(void);

/*
 * These bracket every use, and do not nest. Entering fails once OpenSSL has torn itself down at
 * the end of the process, and then there is nothing to leave.
 */
bool sn_openssl_enter(void);
void sn_openssl_leave(void);

/* As sn_openssl_leave, after calls that may have left something in the thread's error queue. */
void sn_openssl_clear_and_leave(void);

/* The number and the words for the latest error in that queue. */
int sn_openssl_reason(void);
const char *sn_openssl_reason_text(void);

/* Fails for what made sn_openssl_enter fail. */
int32_t sn_openssl_fail_gone(void);

/* Has the function called just before that teardown, if there is one. */
void sn_openssl_before_teardown(void (*last_use)(void));

#endif
