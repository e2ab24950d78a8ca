/* For calls that take a message. Most consume it unless they are refused. */
#ifndef SN_CAPI_MESSAGE_H
#define SN_CAPI_MESSAGE_H

#include "call.h"
#include "protocol/message/message.h"

/* Enters the message's worker and makes the handle stale, so that no release can come between. */
struct sn_message *sn_enter_message(sennit_message *handle);

/* Makes the handle valid again if `status` is a refusal; otherwise `message` may be gone. */
int32_t sn_leave_message(sennit_message *handle, struct sn_message *message,
                         struct sn_worker *worker, int32_t status);

/* For a call that only looks at the message: makes the handle valid again in any case. */
int32_t sn_return_message(sennit_message *handle, struct sn_message *message, int32_t result);

#endif
