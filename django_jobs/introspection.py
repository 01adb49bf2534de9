"""Reads signatures and annotations. Use these in place of inspect.signature() and __annotations__.

Since Python 3.14, an annotation is evaluated when it is first read. Reading it in the usual way raises NameError
if it names a class that is imported only under TYPE_CHECKING.
"""

import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)

    def annotations_of(cls: type) -> dict[str, Any]:
        return inspect.get_annotations(cls, format=Format.FORWARDREF)

else:
    signature_of = inspect.signature
    annotations_of = inspect.get_annotations


def type_hint_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Return the parameter's evaluated annotation, or Any if it has none that can be evaluated."""
    if parameter.annotation is parameter.empty:
        return Any
    module = sys.modules.get(function.__module__)
    try:
        annotated = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        return get_type_hints(annotated, vars(module) if module else {})["hint"]
    except (NameError, AttributeError, TypeError, SyntaxError):  # It may name what only type checkers import.
        return Any
