"""Stands for the module of native/quick.c, which lies in the same file as `_native`."""

import sys
from importlib.util import module_from_spec, spec_from_file_location

from . import _native

sys.modules[__name__] = module_from_spec(spec_from_file_location(__name__, _native.__file__))
