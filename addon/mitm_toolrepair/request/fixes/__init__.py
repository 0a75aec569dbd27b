"""The fixes, in the order in which they are applied. One applies if it changes a request."""

from . import content, features, fields, history, prompt, reasoning, roles, schemas, tools
from .base import Fix

_MODULES = (tools, schemas, content, history, prompt, reasoning, roles, features, fields)
FIXES: tuple[Fix, ...] = tuple(fix for module in _MODULES for fix in module.fixes)
BY_NAME = {fix.name: fix for fix in FIXES}
