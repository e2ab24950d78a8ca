/*
 * With a key or certificates, every link but a worker's to itself begins with a TLS handshake, and
 * only then with the one of handshake.h. Its flights travel in frames, so it is the same on every
 * transport. Afterwards a transport that can encrypt takes the session over. On the others the peer
 * has proved who it is, and the session ends.
 *
 *     DEMAND  <-    TLS ...  ->    TLS ...  <-    TLS ...  ->    TLS, done  <-    GREETING  <-
 *
 * The link's owner hears nothing meanwhile. It then gets `connected`, or else `failed`, and it may
 * close the link at any time. So the limits on strangers and on connecting cover this too.
 */
#ifndef SN_PROTOCOL_AUTHENTICATE_H
#define SN_PROTOCOL_AUTHENTICATE_H

#include "protocol/handshake.h"

/*
 * For a new link whose events have been set. They do nothing if it needs no TLS. `host` is the one
 * that was dialled, or NULL; it must last until the link has connected or is closed.
 */
int32_t sn_authenticate_dialled(struct sn_link *link, const char *host);
int32_t sn_authenticate_accepted(struct sn_link *link);

/* Whether this side has spoken, and the peer has yet to prove itself. */
bool sn_authentication_is_under_way(const struct sn_link *link);

/*
 * If the peer showed a certificate on this link, replaces `*name` with a copy of the name in it.
 * Returns false without memory.
 */
bool sn_keep_verified_name(const struct sn_link *link, char **name);

/* Says what this side requires, which may be nothing. */
bool sn_send_demand(struct sn_link *link);

#endif
