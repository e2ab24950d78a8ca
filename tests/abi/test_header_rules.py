"""The gate refuses what a binding could not wrap, even when told to update its records."""

import pytest

BREACHES = [
    ("static inline int32_t sennit_x(void) { return 0; }", "an inline function, in sennit_x"),
    ("#define SENNIT_X(a) (a)", "a function-like macro"),
    ("#define SENNIT_X (1u << 3)", "a directive that a binding would not see"),
    ("#ifdef SENNIT_EXTRA\n#endif", "a directive that a binding would not see"),
    ("enum sennit_x { SENNIT_X = UINT64_C(1) };", "cffi cannot read"),
    ("struct sennit_x { uint32_t a : 32; };", "a bitfield, in sennit_x"),
    ("union sennit_x { uint32_t a; int32_t b; };", "a union, in sennit_x"),
    ("int32_t sennit_x(const char *format, ...);", "a variadic call, in sennit_x"),
    ("int32_t sennit_x(void) __attribute__((deprecated));", "an attribute"),
    ("int32_t sennit_x(sennit_extent extent);", "a struct passed by value, in sennit_x"),
    ("typedef sennit_extent (*sennit_x)(void);", "a struct passed by value, in sennit_x"),
    ("struct sennit_x { uint32_t a; uint64_t b; };", "implicit padding"),
    ("struct sennit_x { uint64_t a; uint32_t b; };", "implicit padding"),
    ("int32_t sennit_x(unsigned long count);", "no fixed width, unsigned long"),
    ("int32_t sennit_x(enum sennit_constant which);", "no fixed width, sennit_constant"),
    ("uint64_t sennit_x(void);", "a result that is not int32_t"),
    ("extern int32_t sennit_x;", "a variable, in sennit_x"),
    ("struct sennit_x_options { uint64_t flags; };", "do not begin with uint32_t size"),
    ("int32_t other(void);", "a name without the prefix, in other"),
    ("enum sennit_x { OTHER = 1 };", "a name without the prefix, OTHER"),
    ("int32_t sennit_x(uint32_t class);", "code that is not C++"),
    ("int32_t sennit_x();", "code that is not C99"),
]


@pytest.mark.parametrize(("declaration", "breach"), BREACHES)
def test_a_breach_is_named(project, declaration, breach):
    project.declare(declaration)
    assert breach in project.complaint("--update")


def test_comments_may_speak_of_anything(project):
    project.declare("/* No union, __attribute__ or\n#define X(a) here. */")
    project.passes()
