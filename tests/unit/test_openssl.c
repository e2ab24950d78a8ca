/* Holds the library's own declarations of OpenSSL against OpenSSL's headers. */
#include "support.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "transport/tls/openssl.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names. */
#define CHECK_FUNCTION(result, name, ...)                                                          \
    assert_true(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)));
#define CHECK_CONSTANT(name, value) assert_int_equal(name, SN_##name);
/* NOLINTEND(bugprone-macro-parentheses) */

static void each_function_has_its_type(void **state)
{
    (void)state;
    SN_OPENSSL_FUNCTIONS(CHECK_FUNCTION)
}

static void each_constant_has_its_value(void **state)
{
    (void)state;
    SN_OPENSSL_CONSTANTS(CHECK_CONSTANT)
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_function_has_its_type),
        cmocka_unit_test(each_constant_has_its_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
