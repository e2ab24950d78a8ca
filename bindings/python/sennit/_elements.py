"""What the elements of an array are, in the terms of a collective."""

from typing import Any, Literal, NamedTuple, TypeAlias

from . import _torch
from ._errors import InvalidArgumentError
from ._native import lib
from ._values import choose

Reduction: TypeAlias = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]

REDUCTIONS: dict[str, int] = {
    name: getattr(lib, f"SENNIT_OPERATOR_{name.upper()}")
    for name in ("sum", "product", "min", "max", "average", "and", "or", "xor")
}


class Element(NamedTuple):
    name: str
    size: int
    # The library's type, and how many of those make one element.
    type: int
    parts: int
    # The library's code for each reduction that applies.
    reductions: dict[str, int]

    def code_of(self, op: str) -> int:
        if op not in self.reductions:
            choose("op", REDUCTIONS, op)
            raise InvalidArgumentError(f"the reduction {op!r} does not apply to {self.name}")
        return self.reductions[op]


def _only(*names: str) -> dict[str, int]:
    return {name: REDUCTIONS[name] for name in names}


def _number(name: str, bits: int, reductions: dict[str, int]) -> Element:
    code = getattr(lib, f"SENNIT_TYPE_{name.upper()}{bits}")
    return Element(f"{name}{bits}", bits // 8, code, 1, reductions)


_REAL = _only("sum", "product", "min", "max", "average")
_LOGICAL = {
    **_only("product", "min", "max", "and", "or", "xor"),
    "sum": lib.SENNIT_OPERATOR_MAX,
}
_KNOWN = {
    element.name: element
    for element in (
        *(_number(name, bits, REDUCTIONS) for name in ("int", "uint") for bits in (8, 16, 32, 64)),
        *(_number("float", bits, _REAL) for bits in (16, 32, 64)),
        _number("bfloat", 16, _REAL),
        Element("bool", 1, lib.SENNIT_TYPE_UINT8, 1, _LOGICAL),
        Element("complex64", 8, lib.SENNIT_TYPE_FLOAT32, 2, _only("sum", "average")),
        Element("complex128", 16, lib.SENNIT_TYPE_FLOAT64, 2, _only("sum", "average")),
    )
}
_FORMATS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQN", "uint"),
    **dict.fromkeys("efd", "float"),
    **dict.fromkeys(("Zf", "Zd"), "complex"),
}


def named(name: str, size: int) -> Element:
    """Any other kind of element can be moved, as bytes, but not reduced."""
    return _KNOWN.get(name) or Element(name, size, lib.SENNIT_TYPE_UINT8, size, {})


def element_of(array: Any) -> Element:
    if _torch.is_tensor(array):
        return named(str(array.dtype).removeprefix("torch."), array.element_size())
    with memoryview(array) as view:
        form, size = view.format.lstrip("@=<"), view.itemsize
    if form in _FORMATS:
        return named(f"{_FORMATS[form]}{8 * size}", size)
    return named("bool" if form == "?" else f"the format {form!r}", size)
