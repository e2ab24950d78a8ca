"""Passes the library's log on to the logger "sennit"."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from ._errors import decode
from ._native import ffi, lib

_logger = logging.getLogger("sennit")

_LEVELS = {
    lib.SENNIT_LOG_ERROR: logging.ERROR,
    lib.SENNIT_LOG_WARNING: logging.WARNING,
    lib.SENNIT_LOG_INFO: logging.INFO,
}


def _has_level(settings: Mapping[str, object]) -> bool:
    names = {
        name.lower().removeprefix("sennit_") for name in settings if settings[name] is not None
    }
    return "log_level" in names or bool(os.environ.get("SENNIT_LOG_LEVEL"))


def default_level(settings: Mapping[str, object]) -> dict[str, str]:
    """The setting to add to these. Lines above debug are few, so the logger may choose later."""
    if _has_level(settings):
        return {}
    return {"log_level": "debug" if _logger.isEnabledFor(logging.DEBUG) else "info"}


def attach(options: Any, asked_for: bool) -> None:
    """A log that was `asked_for` and that no handler would show stays on standard error."""
    if not asked_for or _logger.hasHandlers():
        lib.log_attach(options, asked_for)


def _emit(level: int, text: str, line: Any) -> None:
    # Without a handler, logging would print warnings that nobody asked for.
    if line.asked_for or (_logger.isEnabledFor(level) and _logger.hasHandlers()):
        record = _logger.makeRecord(_logger.name, level, "sennit", 0, "%s", (text,), None)
        record.created, record.msecs = line.time, int(line.time % 1 * 1000)
        _logger.handle(record)


def forward() -> None:
    """Gives the logger the lines that have been kept, of every worker."""
    if lib.log_has_lines():
        line = ffi.new("py_log_line *")
        while lib.log_take(line):
            _emit(_LEVELS.get(line.level, logging.DEBUG), decode(line.text), line)
            if line.lost:
                _emit(logging.WARNING, f"{line.lost} lines of the log were lost.", line)


os.register_at_fork(after_in_child=lib.log_disown)
