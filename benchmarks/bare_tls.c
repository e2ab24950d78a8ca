/*
 * What OpenSSL does with no library in the way, between two processes on CPUs 0 and 1 and with the
 * cipher that Sennit uses. Prints one number: microseconds one way, or MiB/s of 1 MiB writes.
 */
#include "support.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    MESSAGES = 500,
    ROUND_TRIPS = 20000,
    KEY_SIZE = 32
};

static char buffer[MIB];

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

static void stream(SSL *ssl, bool receives)
{
    for (size_t done = 0, size; done < MIB; done += size) {
        if (!(receives ? SSL_read_ex(ssl, buffer + done, MIB - done, &size)
                       : SSL_write_ex(ssl, buffer, MIB, &size)))
            die("the stream");
    }
}

static void pass_word(SSL *ssl, bool leads)
{
    if (leads && SSL_write(ssl, buffer, 8) != 8)
        die("SSL_write");
    while (SSL_read(ssl, buffer, 8) != 8) {
        if (!BIO_should_retry(SSL_get_rbio(ssl)))
            die("SSL_read");
    }
    if (!leads && SSL_write(ssl, buffer, 8) != 8)
        die("SSL_write");
}

/* The partners go on to talk on the bare socket, and neither may have read ahead into that. */
static void leave_tls(SSL *ssl, int socket, bool leads)
{
    SSL_set_read_ahead(ssl, 0);
    if (!BIO_socket_nbio(socket, 0) ||
        (leads ? SSL_write(ssl, buffer, 1) : SSL_read(ssl, buffer, 1)) != 1)
        die("leaving TLS");
}

int main(int argc, char **argv)
{
    bool latency = argc == 2 && strcmp(argv[1], "latency") == 0;
    if (!latency && (argc != 2 || strcmp(argv[1], "stream") != 0)) {
        (void)fputs("Usage: bare_tls latency|stream\n", stderr);
        return 2;
    }
    struct partner partner = fork_partner();
    bool receives = partner.pid != 0;
    int turns = latency ? ROUND_TRIPS : MESSAGES;
    pin_to_cpu(receives);
    memset(buffer, 1, sizeof buffer);
    SSL *ssl = shake_hands(partner.socket, receives);
    if (latency && !BIO_socket_nbio(partner.socket, 1))
        die("the socket");
    static double times[ROUND_TRIPS];
    double start = now_ns(), last = start;
    for (int turn = 0; turn < turns; turn++) {
        (latency ? pass_word : stream)(ssl, receives);
        times[turn] = now_ns() - last;
        last += times[turn];
    }
    leave_tls(ssl, partner.socket, receives);
    join_partner(partner);
    printf("%.4f\n", latency ? median(times, turns) / 2e3 : 1e9 * turns / (last - start));
    return 0;
}
