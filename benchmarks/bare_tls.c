/*
 * What OpenSSL does with no library in the way: a stream of 1 MiB writes between two processes on
 * CPUs 0 and 1, with the cipher that Sennit uses. Prints MiB/s.
 */
#include "support.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    MESSAGES = 1500,
    KEY_SIZE = 32
};

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned capacity)
{
    (void)ssl, (void)identity, (void)capacity;
    memset(key, 1, KEY_SIZE);
    return KEY_SIZE;
}

static unsigned name_key(SSL *ssl, const char *hint, char *identity, unsigned identity_capacity,
                         unsigned char *key, unsigned capacity)
{
    (void)snprintf(identity, identity_capacity, "bench");
    return give_key(ssl, hint, key, capacity);
}

static SSL *shake_hands(int socket, bool receives)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set_num_tickets(context, 0))
        die("OpenSSL");
    SSL_CTX_set_psk_server_callback(context, give_key);
    SSL_CTX_set_psk_client_callback(context, name_key);
    /* It saves a system call for each record. */
    SSL_CTX_set_read_ahead(context, 1);
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_fd(ssl, socket) || (receives ? SSL_accept(ssl) : SSL_connect(ssl)) != 1)
        die("the handshake");
    return ssl;
}

int main(void)
{
    static char buffer[MIB];
    struct partner partner = fork_partner();
    bool receives = partner.pid != 0;
    pin_to_cpu(receives);
    memset(buffer, 1, sizeof buffer);
    SSL *ssl = shake_hands(partner.socket, receives);
    double start = now_ns();
    for (int message = 0; message < MESSAGES; message++) {
        for (size_t done = 0, size; done < MIB; done += size) {
            if (!(receives ? SSL_read_ex(ssl, buffer + done, MIB - done, &size)
                           : SSL_write_ex(ssl, buffer, MIB, &size)))
                die("the stream");
        }
    }
    double seconds = (now_ns() - start) / 1e9;
    join_partner(partner);
    printf("%.4f\n", MESSAGES / seconds);
    return 0;
}
