"""Reads sennit.h as the reference text that it is, and refuses a call that it leaves undescribed.

A call's comment is a summary sentence, more prose, and then its fields. A comment in a struct or an
enum covers the members under it, up to the next comment or blank line.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

FIELDS = ["Ownership", "Threads", "Errors", "Completion"]
COMMENT = r"/\*(?:(?!\*/).)*\*/"
STATUS = r"SENNIT_ERR_[A-Z_]+"
STATUS_ITEM = rf"({STATUS}(?:,\s+{STATUS})*):\s"
# What follows a worker's mode, unless it says otherwise.
WORKER_OBJECT = r"\(sennit_(worker|endpoint|listener|queue|counter|message|key|group) \*\w+[,)]"

# A term, which may be empty, and its text.
Item = tuple[str, str]


class Undescribed(Exception):
    """The header lacks something that the reference needs."""


@dataclass
class Members:
    """Neighbours in a struct or an enum, and the comment that they share. Either may be empty."""

    declarations: list[str]
    text: str

    @property
    def names(self) -> list[str]:
        return [re.findall(r"(\w+)(?:\[\d+\]| = .*)?$", each)[0] for each in self.declarations]


@dataclass
class Type:
    name: str
    prose: list[str]
    # Without comments.
    code: str
    members: list[Members]


@dataclass
class Call:
    name: str
    prose: list[str]
    code: str
    fields: dict[str, list[Item]]
    # Those that are declared between the previous call and this one.
    types: list[Type]

    @property
    def summary(self) -> str:
        return first_sentence(self.prose[0])


@dataclass
class Section:
    title: str
    calls: list[Call] = field(default_factory=list)
    # Those that no call follows.
    types: list[Type] = field(default_factory=list)


@dataclass
class Reference:
    version: str
    summary: str
    promises: list[Item]
    conventions: list[Item]
    sections: list[Section]

    @property
    def calls(self) -> list[Call]:
        return [call for section in self.sections for call in section.calls]


def first_sentence(text: str) -> str:
    return text.split(". ")[0].rstrip(".")


def one_line(text: str) -> str:
    return " ".join(text.split())


def uncomment(comment: str) -> str:
    return re.sub(r"^ *\* ?", "", comment[2:-2], flags=re.MULTILINE).strip()


def paragraphs(text: str) -> list[str]:
    return [one_line(part) for part in text.split("\n\n") if part.strip()]


def split_at(label: str, text: str) -> tuple[str, list[Item]]:
    """What precedes the first line that starts with `label`, and each label's group and text."""
    before, *rest = re.split(rf"^{label}", text, flags=re.MULTILINE)
    return before, [(rest[at], rest[at + 1]) for at in range(0, len(rest), 2)]


def read_items(label: str, text: str) -> list[Item]:
    before, labelled = split_at(label, text)
    items = [("", before), *labelled]
    return [(one_line(term), one_line(body)) for term, body in items if body.strip()]


def read_members(declaration: str) -> list[Members]:
    body = declaration.partition("{\n")[2].rpartition("}")[0]
    runs = re.findall(rf"(?: *({COMMENT})\n)?((?: +\w[^\n]*\n)*)", body, re.DOTALL)
    return [
        Members([line.strip(" ,;") for line in lines.splitlines()], one_line(uncomment(comment)))
        for comment, lines in runs
        if comment or lines
    ]


def read_type(text: str, declaration: str) -> Type:
    code = re.sub(rf"\n *{COMMENT}|\n(?=\n)", "", declaration, flags=re.DOTALL)
    name = re.findall(r"\bsennit_\w+", code)[0]
    return Type(name, paragraphs(text), code, read_members(declaration))


def needed_fields(name: str, signature: str) -> set[str]:
    """Those for which the header's conventions give no answer, or the wrong one."""
    lets_go = name.endswith(("_release", "_retain"))
    needed = {"Errors"}
    if lets_go or name.endswith("_destroy") or re.search(r"\*\*|\(sennit_message \*", signature):
        needed.add("Ownership")
    if lets_go or not re.search(WORKER_OBJECT, signature):
        needed.add("Threads")
    if "sennit_op_options" in signature:
        needed.add("Completion")
    return needed


def read_call(name: str, text: str, code: str, types: list[Type]) -> Call:
    prose, labelled = split_at(rf"({'|'.join(FIELDS)}): +", text)
    fields = {label: read_items(rf" *{STATUS_ITEM}", body) for label, body in labelled}
    if not prose.strip():
        raise Undescribed(f"{name} has no comment that says what it does")
    if missing := needed_fields(name, one_line(code)) - fields.keys():
        raise Undescribed(f"the comment of {name} lacks {' and '.join(sorted(missing))}")
    return Call(name, paragraphs(prose), code, fields, types)


def read_section(title: str, text: str) -> Section:
    section = Section(title)
    declaration = r"^(?=\w)(?:[^;{]*\{.*?^\})?[^;]*;"
    for comment, code in re.findall(rf"(?:^({COMMENT})\n)?({declaration})", text, re.S | re.M):
        if function := re.match(r"int32_t (\w+)\(", code):
            section.calls.append(read_call(function[1], uncomment(comment), code, section.types))
            section.types = []
        else:
            section.types.append(read_type(uncomment(comment), code))
    return section


def check_names(header: str) -> None:
    """A comment must not outlive what it names. Names that end in _ are prefixes."""
    names = r"\b(?:sennit|SENNIT)_\w*[^\W_]\b"
    declared = re.findall(names, re.sub(COMMENT, "", header, flags=re.DOTALL))
    if unknown := set(re.findall(names, header)) - set(declared):
        raise Undescribed(f"a comment names what is not declared: {', '.join(sorted(unknown))}")


def read_reference(header: str) -> Reference:
    check_names(header)
    opening, sections = split_at(r"/\* ---- (.*?) -+ \*/", header)
    overview = uncomment(re.findall(COMMENT, opening, re.DOTALL)[1])
    title, promises, conventions = re.split(r"^(?:PROMISES|CONVENTIONS).*", overview, flags=re.M)
    return Reference(
        version=".".join(re.findall(r"SENNIT_VERSION_\w+ = (\d+)", header)),
        summary=title.splitlines()[0].split(": ")[1].rstrip("."),
        promises=read_items(r" ?(\d+)\. ", promises),
        conventions=read_items(r"(\w+)\. +", conventions),
        sections=[read_section(*section) for section in sections],
    )
