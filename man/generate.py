"""Writes the API reference from sennit.h, as Markdown or as manual pages."""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import textwrap
from itertools import groupby
from pathlib import Path

from reference import (
    FIELDS,
    Call,
    Item,
    Members,
    Reference,
    Type,
    Undescribed,
    first_sentence,
    one_line,
    read_reference,
)

HEADER = Path(__file__).resolve().parents[1] / "include/sennit.h"
# What is set as code: `this`, and the header's own names.
CODE = re.compile(r"`([^`]+)`|\b((?:sennit|SENNIT)_\w*)")
# A call's manual page repeats each convention that its prototype shows it to follow.
SIGNS = {
    "Operations": "sennit_op_options",
    "Info": r"_(info|stats) \*",
    "Text": r"char \*text",
    "Blobs": r"\*blob,\s+uint32_t capacity",
    "Time": "timeout_ns",
}
# A manual page stands alone, but the Markdown is one page. So it leaves out what a call's fields
# only repeat of the promises, the conventions, or the rules of all collectives.
SAID_ABOVE = re.compile(
    r"^Only the common ones\.$|^Follows the worker's mode\. |^As for sennit_barrier\.$"
    r"|^The library has (`\w+`|the buffers) until the completion\. ?| It gives no buffer back\."
    r"|^The buffer comes back with the completion, as always\.$"
    r"|^The handle must still be released\.$"
    r"|^The request stays the caller's\.$"
    r"|^`capacity` is less than its length\.$"
    r"|(?<=^The endpoint's status), once it is closing or has ended"
)
NOTICE = "Generated from sennit.h by man/generate.py. Edit the header, and not this file."


def is_handle(item: Type) -> bool:
    return item.code == f"typedef struct {item.name} {item.name};"


def declare(members: Members) -> list[str]:
    """Constants have their values unless they are flags, and fields of one type share it."""
    if all(" = " in each for each in members.declarations):
        pairs = [each.split(" = ") for each in members.declarations]
        return [f"`{name}`" if "<<" in value else f"`{name}` ({value})" for name, value in pairs]
    fields = [each.rpartition(" ") for each in members.declarations]
    return [
        f"`{kind} {', '.join(name for _, _, name in alike)}`"
        for kind, alike in groupby(fields, key=lambda field: field[0])
    ]


class Markdown:
    def __init__(self, reference: Reference) -> None:
        types = [each for section in reference.sections for each in section.types]
        types += [each for call in reference.calls for each in call.types]
        self.anchors = {each.name for each in types if not is_handle(each)}
        self.anchors |= {call.name for call in reference.calls}

    def name(self, name: str) -> str:
        return f"[`{name}`](#{name})" if name in self.anchors else f"`{name}`"

    def text(self, text: str) -> str:
        parts = CODE.split(text)
        plain = [re.sub(r"[*<|]|\b_", r"\\\g<0>", part) for part in parts[::3]]
        names = [self.name(parts[at] or parts[at + 1]) for at in range(1, len(parts), 3)]
        return plain[0] + "".join(name + plain[at + 1] for at, name in enumerate(names))

    def item(self, term: str, text: str) -> str:
        return self.text(f"{term}: {text}" if term else text)

    def declaration(self, item: Call | Type) -> list[str]:
        # Continuation lines move left with the first, which loses the result that all calls share.
        code = re.sub(r"\Aint32_t |^ {8}", "", item.code, flags=re.MULTILINE)
        return [f"### {item.name}", textwrap.indent(code, "    "), *map(self.text, item.prose)]

    def members(self, members: Members) -> str:
        if not members.declarations:
            return f"\n{self.text(members.text)}\n"
        declared = ", ".join(declare(members))
        return f"- {declared}: {self.text(members.text)}" if members.text else f"- {declared}"

    def type(self, item: Type) -> list[str]:
        if is_handle(item):
            return [f"- `{item.name}`: {self.text(item.prose[0])}"]
        if not item.members:
            return self.declaration(item)
        members = "\n".join(map(self.members, item.members)).strip()
        return [f"### {item.name}", *map(self.text, item.prose), members]

    def field(self, label: str, items: list[Item]) -> list[str]:
        kept = [(term, SAID_ABOVE.sub("", text)) for term, text in items]
        lines = [self.item(term, text) for term, text in kept if text]
        # Two spaces end a line within a paragraph.
        return [f"**{label}:** " + "  \n".join(lines)] if lines else []

    def call(self, call: Call) -> list[str]:
        types = [block for each in call.types for block in self.type(each)]
        fields = [block for field in call.fields.items() for block in self.field(*field)]
        return [*types, *self.declaration(call), *fields]

    def document(self, reference: Reference) -> str:
        contents = [
            f"[{section.title}](#{section.title.lower().replace(' ', '-')}): "
            + ", ".join(self.name(call.name) for call in section.calls)
            for section in reference.sections
            if section.calls
        ]
        blocks = [
            "<!-- Edit the header, and run man/generate.py. -->",
            "# C reference",
            "This is [`sennit.h`](../include/sennit.h), which also has the values of flags. "
            "Every call returns an `int32_t`, follows the [conventions](#conventions), and has a "
            "manual page. Constants are listed by `enum`, and fields by `struct`.",
            *contents,
            "## Promises",
            "These hold on every transport.",
            "\n".join(f"{number}. {self.text(text)}" for number, text in reference.promises),
            "## Conventions",
            "\n".join(f"- **{term}.** {self.text(text)}" for term, text in reference.conventions),
        ]
        for section in reference.sections:
            blocks.append(f"## {section.title}")
            blocks += [block for call in section.calls for block in self.call(call)]
            blocks += [block for each in section.types for block in self.type(each)]
        return "\n\n".join(blocks) + "\n"


class Roff:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.functions = {call.name for call in reference.calls}

    def emphasise(self, match: re.Match[str]) -> str:
        if match[1]:
            return rf"\fI{match[1]}\fR"
        return rf"\fB{match[2]}\fR" + ("(3)" if match[2] in self.functions else "")

    def text(self, text: str) -> str:
        escaped = text.replace("\\", r"\e").replace('"', r"\(dq").replace("^", r"\(ha")
        return r"\&" + CODE.sub(self.emphasise, escaped)

    def prose(self, paragraphs: list[str]) -> list[str]:
        return [f".PP\n{self.text(paragraph)}" for paragraph in paragraphs]

    def code(self, code: str) -> list[str]:
        return [".PP", ".nf", fit(code).replace("-", r"\-"), ".fi"]

    def items(self, items: list[Item]) -> list[str]:
        return [
            (f".TP\n\\fB{term}\\fR\n" if term else ".PP\n") + self.text(text[0].upper() + text[1:])
            for term, text in items
        ]

    def type(self, item: Type) -> list[str]:
        described = [(", ".join(each.names), each.text) for each in item.members if each.text]
        body = self.prose(item.prose) + self.code(item.code) + self.items(described)
        return [f".SS {item.name}", *body]

    def page(self, name: str, number: int, summary: str, parts: dict[str, list[str]]) -> str:
        lines = [
            f'.\\" {NOTICE}',
            f'.TH {name.upper()} {number} "" "Sennit {self.reference.version}" "Sennit Manual"',
            # Long names are neither hyphenated nor justified.
            ".nh\n.ds AD l\n.ad l",
            f".SH NAME\n{name} \\- {summary}",
        ]
        for title, body in parts.items():
            lines += [f'.SH "{title.upper()}"', *body] if body else []
        return re.sub(r"^(\.S[HS] .*\n)\.PP\n", r"\1", "\n".join(lines) + "\n", flags=re.MULTILINE)

    def synopsis(self, *code: str) -> list[str]:
        link = "Compile and link with `pkg\\-config \\-\\-cflags \\-\\-libs sennit`."
        declarations = [line for each in ("#include <sennit.h>", *code) for line in self.code(each)]
        return [*declarations, ".PP", CODE.sub(self.emphasise, link)]

    def types_of(self, call: Call) -> list[Type]:
        """Its own, and those of any other call that it shares a struct with."""
        named = set(re.findall(r"\w+", call.code))
        return [
            each
            for other in self.reference.calls
            if other is call or named & {each.name for each in other.types}
            for each in other.types
        ]

    def call(self, call: Call) -> str:
        conventions = dict(self.reference.conventions)
        fields = {label: list(call.fields.get(label, [])) for label in FIELDS}
        for label in "Ownership", "Threads":
            fields[label] = fields[label] or [("", first_sentence(conventions[label]) + ".")]
        parts = {"Synopsis": self.synopsis(call.code)}
        parts["Description"] = self.prose(call.prose)
        parts["Return value"] = self.prose([conventions["Results"]])
        parts |= {label: self.items(items) for label, items in fields.items()}
        parts["Notes"] = self.prose(
            [conventions[name] for name, sign in SIGNS.items() if re.search(sign, call.code)]
        )
        parts["Types"] = [line for each in self.types_of(call) for line in self.type(each)]
        parts["See also"] = [
            ".BR sennit (7),",
            "for the errors that are common to all calls, the conventions, and the options and",
            "completions of operations.",
        ]
        return self.page(call.name, 3, call.summary[0].lower() + call.summary[1:], parts)

    def overview(self) -> str:
        reference = self.reference
        promises = [f".IP {number}. 4\n{self.text(text)}" for number, text in reference.promises]
        parts = {
            "Synopsis": self.synopsis(),
            "Promises": ["These hold on every transport.", *promises],
            "Conventions": self.items(reference.conventions),
        }
        for section in reference.sections:
            index = [f".TP\n.BR {c.name} (3)\n{self.text(c.summary)}." for c in section.calls]
            types = [line for each in section.types for line in self.type(each)]
            parts[section.title] = index + types
        parts["See also"] = [r".BR sennit\-info (1),", r".BR sennit\-perf (1)"]
        return self.page("sennit", 7, reference.summary, parts)

    def write(self, root: Path) -> None:
        # The page of a call that has gone must not be installed.
        for folder in root / "man3", root / "man7":
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        (root / "man7/sennit.7").write_text(self.overview())
        for call in self.reference.calls:
            (root / f"man3/{call.name}.3").write_text(self.call(call))


def fit(code: str) -> str:
    """A prototype that is too wide for a manual page gets a line for each parameter."""
    head, _, parameters = one_line(code).rpartition("(")
    if not head or "{" in code or len(head + parameters) < 70:
        return code
    return head + "(\n    " + parameters.replace(", ", ",\n    ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--header", type=Path, default=HEADER)
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="such as docs/api.md")
    parser.add_argument("--man", type=Path, metavar="FOLDER", help="replaces its man3/ and man7/")
    arguments = parser.parse_args()
    if not arguments.markdown and not arguments.man:
        parser.error("give --markdown or --man")
    try:
        reference = read_reference(arguments.header.read_text())
    except Undescribed as fault:
        sys.exit(f"{arguments.header}: {fault}")
    if arguments.markdown:
        arguments.markdown.write_text(Markdown(reference).document(reference))
    if arguments.man:
        Roff(reference).write(arguments.man)


if __name__ == "__main__":
    main()
