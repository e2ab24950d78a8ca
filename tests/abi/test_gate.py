"""Deliberate breaks. Most are ones that abidiff, used in the obvious way, lets through."""

import re

import pytest

FIELDS = "uint64_t first;\n    uint64_t second;"
LAST_FIELD = "sennit_callback callback;"
EXTENT = (
    "typedef struct sennit_extent {\n    uint64_t offset;\n    uint64_t length;\n} sennit_extent;"
)

# What is replaced, by what, and what the complaint must hold.
BREAKS = {
    "changed parameter": ("uint32_t mode", "uint64_t mode", "sennit_open"),
    "swapped fields": (FIELDS, "uint64_t second; uint64_t first;", "options.first was 8"),
    "renamed field": ("uint64_t second;", "uint64_t other;", "options.second was 16"),
    "retyped field": ("uint64_t second;", "int64_t second;", "and is 16 int64_t"),
    "inserted field": (FIELDS, f"uint64_t new_one; {FIELDS}", "options.first was 8"),
    "changed callback": ("uint32_t event", "uint64_t event", "options.callback was"),
    "renumbered constant": ("1 << 3", "1 << 4", "SENNIT_FLAG was 8 and is 16"),
    "removed constant": ("SENNIT_FLAG", "SENNIT_OTHER", "SENNIT_FLAG was 8 and is absent"),
    "struct turned opaque": (EXTENT, "typedef struct sennit_extent sennit_extent;", "extent was"),
    "array element grown": ("uint64_t length;", "uint64_t length, more;", "extent was 16 bytes"),
    "unnamed struct changed": ("uint64_t start;", "uint32_t start;", "piece.start was 0 uint64_t"),
}
ADDITIONS = {
    "new constant": ("1 << 3", "1 << 3, SENNIT_NEW = 5", "SENNIT_NEW was absent and is 5"),
    "new version": ("MINOR = 1", "MINOR = 2", "SENNIT_VERSION_MINOR was 1 and is 2"),
    "options grown": (LAST_FIELD, f"{LAST_FIELD} uint64_t more;", "options.more was absent"),
    "record grown": ("uint64_t token;", "uint64_t token, more;", "record.more was absent"),
}
CHANGES = BREAKS | ADDITIONS
DAMAGE = {
    "truncated": (lambda dump: dump[: len(dump) * 2 // 3], "is damaged"),
    "empty": (lambda dump: "", "is damaged"),
    "no types": (
        lambda dump: re.sub(r"<abi-instr.*</abi-instr>", "", dump, flags=re.DOTALL),
        "has no declaration of sennit_move, sennit_open, sennit_poll",
    ),
    "no members": (
        lambda dump: re.sub(r"<data-member.*?</data-member>", "", dump, flags=re.DOTALL),
        "has other members for sennit_extent",
    ),
    "absolute path": (lambda dump: dump.replace(" path='", " path='/src/"), "absolute path"),
}


def test_an_unchanged_project_passes(released):
    released.build("-O2")
    released.passes()


def test_private_types_may_change(released):
    released.replace("int secret;", "long other, secret;")
    released.build()
    released.passes()
    assert "secret" not in released.dump.read_text()


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_fails_until_it_is_reviewed(project, change):
    old, new, complaint = CHANGES[change]
    project.replace(old, new)
    project.build()
    assert complaint in project.complaint()
    project.passes("--update")


def test_a_new_function_fails_until_it_is_reviewed(project):
    project.add_function("SENNIT_1.0")
    project.build()
    assert "sennit_new" in project.complaint()
    project.passes("--update")


def test_a_change_that_abidiff_calls_harmless_needs_review(project):
    project.replace("const sennit_extent *", "sennit_extent *")
    project.build()
    assert "sennit_move" in project.complaint()


@pytest.mark.parametrize("change", BREAKS)
def test_no_review_allows_breaking_a_release(released, change):
    old, new, complaint = BREAKS[change]
    before = released.dump.read_text()
    released.replace(old, new)
    released.build()
    said = released.complaint("--update")
    assert "this breaks release 1.0.0" in said
    assert complaint in said
    assert released.dump.read_text() == before


@pytest.mark.parametrize("change", ADDITIONS)
def test_a_release_may_be_added_to(released, change):
    released.replace(*ADDITIONS[change][:2])
    released.build()
    released.passes("--update")


@pytest.mark.parametrize("change", ["swapped fields", "changed parameter", "changed callback"])
def test_growth_hides_no_break(released, change):
    old, new, complaint = BREAKS[change]
    released.replace(old, new)
    released.replace(*ADDITIONS["options grown"][:2])
    released.build()
    assert complaint in released.complaint("--update")


def test_a_new_function_may_go_in_a_new_node(released):
    released.add_function("SENNIT_1.1")
    released.build()
    released.passes("--update")


def test_a_released_node_takes_no_new_name(released):
    released.add_function("SENNIT_1.0")
    released.build()
    assert "node SENNIT_1.0 has gained or lost sennit_new" in released.complaint("--update")


def test_a_released_function_cannot_go(released):
    released.replace("int32_t sennit_poll(sennit_record *out, uint32_t stride);", "")
    released.replace("sennit_poll;", "", released.script)
    released.build()
    assert "node SENNIT_1.0 has gained or lost sennit_poll" in released.complaint("--update")


def test_the_soname_cannot_change(released):
    released.build("-Wl,-soname,libsennit.so.2")
    assert "SONAME" in released.complaint("--update")


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("which", ["dump", "released_dump"])
def test_a_damaged_dump_is_not_trusted(released, which, damage):
    spoil, complaint = DAMAGE[damage]
    dump = getattr(released, which)
    dump.write_text(spoil(dump.read_text()))
    assert complaint in released.complaint()


@pytest.mark.parametrize("flag", ["-g0", "-g1"])
def test_a_build_without_types_is_not_trusted(project, flag):
    project.build("-g0", flag)
    assert "the dump of this build cannot be trusted" in project.complaint("--update")


def test_a_dump_that_shows_private_types_is_not_trusted(project):
    # libabigail matches headers by base name, so this file passes for a public one.
    (project.header.parent / "library.h").touch()
    project.replace("struct sennit_thing {\n    int secret;\n};", '#include "library.h"')
    (project.root / "library.h").write_text("struct sennit_thing { int secret; };\n")
    project.build()
    assert "shows the private sennit_thing" in project.complaint("--update")


def test_a_library_built_from_another_header_is_not_trusted(project):
    project.replace(*BREAKS["swapped fields"][:2])
    assert "has other members for sennit_thing_options" in project.complaint("--update")


def test_a_declared_function_must_be_in_the_version_script(project):
    project.add_function(None)
    project.build()
    assert "sennit_new is in the header, but not in the version" in project.complaint("--update")


def test_a_listed_function_must_be_declared(project):
    project.replace("int32_t sennit_poll(sennit_record *out, uint32_t stride);", "")
    assert "sennit_poll is in the version script, but not in the" in project.complaint("--update")


def test_a_listed_function_must_be_exported(project):
    project.replace("int32_t sennit_poll", "int32_t hidden_poll", project.source)
    project.build()
    assert "SENNIT_1.0, but not exported there" in project.complaint("--update")


def test_nothing_else_may_be_exported(project):
    project.append(project.source, "int leaked;")
    project.replace("local:\n    *;", "", project.script)
    project.build()
    assert "leaked is exported in no node" in project.complaint("--update")


def test_the_version_script_takes_no_wildcard(project):
    project.replace("sennit_poll;", "sennit_*;", project.script)
    project.build()
    assert "sennit_* is in the version script, but not" in project.complaint("--update")


def test_a_missing_record_fails(project):
    (project.root / "abi/constants.txt").unlink()
    assert "constants.txt" in project.complaint()


def test_a_release_is_frozen_once(released):
    assert "already frozen" in released.complaint("--freeze", "1.0.0")
