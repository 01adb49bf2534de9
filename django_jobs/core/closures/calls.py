"""Dispatches a function, partial or closure that is not a declared job. It runs only if it is validly signed."""

import inspect
import json
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from django.conf import settings
from django.core import signing
from django.utils.crypto import constant_time_compare

from django_jobs import parsing
from django_jobs.core import codec
from django_jobs.core.codec.references import find_by_path, path_to
from django_jobs.core.definition import Arguments, BoundJob, Definition, refuse_generator
from django_jobs.core.envelope import printable
from django_jobs.core.registry import CALL_PREFIX
from django_jobs.exceptions import InvalidJob, JobsError, UnknownJob, UnreadableEnvelope
from django_jobs.introspection import signature_of

# These are stored among the arguments. The $ keeps them apart from the function's parameters.
FUNCTION, SIGNATURE = "$function", "$signature"

_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_ANY_ARGUMENTS = signature_of(lambda *args, **kwargs: None)


class LoadedCall(BoundJob):
    __slots__ = ("function",)

    function: Callable[..., Any]


class CallDefinition(Definition):
    """A call is not in the registry. A worker makes this from the stored name, and finds the function in $function."""

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self.name = self.path = name
        self.sender = self.loader = None
        self.aliases, self.options = (), {}
        self._take_parameters(signature)

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        try:
            return dict(self.signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise InvalidJob(f"{self.name}: {error}. Give arguments with functools.partial(function, ...).") from None

    def with_defaults(self, arguments: Arguments) -> Arguments:
        return {FUNCTION: arguments[FUNCTION], **super().with_defaults(_without(arguments, FUNCTION))}

    def encode(self, arguments: Arguments, owner: str) -> str:
        text = codec.encode_named(arguments, owner)
        return f'{text[:-1]},"{SIGNATURE}":"{self._signatures(json.loads(text))[0]}"}}'

    def _signatures(self, stored: Arguments) -> list[str]:
        """Return the call's signature under SECRET_KEY, followed by its signature under each fallback key."""
        return [sign_call(self.name, stored, key) for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)]

    def require_fit(self, arguments: Arguments) -> None:
        """Check the signature, then the arguments. This runs before decode(), and unpickles nothing."""
        given = arguments.get(SIGNATURE)
        is_text = isinstance(given, str) and given.isascii()
        signatures = self._signatures(_without(arguments, SIGNATURE))
        if not (is_text and any(constant_time_compare(str(given), signature) for signature in signatures)):
            raise UnknownJob(
                "The call was changed after its dispatch, or was not signed with this worker's SECRET_KEY. "
                "If the key was changed, add the old one to SECRET_KEY_FALLBACKS."
            )
        stored = arguments[FUNCTION]
        if isinstance(stored, str):
            Definition.require_fit(_importable(stored, find_by_path(stored)), _without(arguments, FUNCTION, SIGNATURE))
        elif stored["python"] != _PYTHON:  # Another version's bytecode can crash the interpreter.
            raise UnreadableEnvelope(
                f"The closure was made by {stored['python']}, and this is {_PYTHON}. "
                f"Retry it on a worker that runs {stored['python']}, or dispatch it again."
            )
        else:
            _pickling(UnknownJob, self.name)

    def decode(self, stored: Arguments) -> Arguments:
        arguments = codec.decode_named(_without(stored, SIGNATURE))
        source = arguments[FUNCTION]
        if isinstance(source, str):
            function = find_by_path(source)
            job = LoadedCall(_importable(source, function), arguments)
        else:
            function = _pickling(UnknownJob, self.name).loads(source["pickle"], source["models"])
            job = LoadedCall(self, arguments)
        job.function = function
        return {"job": job}

    def build(self, arguments: Arguments) -> Any:
        return arguments["job"]

    def call(self, job: LoadedCall) -> Any:
        bound = inspect.BoundArguments(job.definition.signature, _without(job.arguments, FUNCTION))
        return job.function(*bound.args, **bound.kwargs)

    def failure_hook(self) -> None:
        return None


def sign_call(name: str, stored: Arguments, key: str | bytes) -> str:
    return signing.Signer(salt="django_jobs.call").signature(json.dumps([name, stored]), key)


def _without(arguments: Arguments, *names: str) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in names}


def _pickling(refusal: type[JobsError], name: str) -> ModuleType:
    try:
        from django_jobs.core.closures import pickling
    except ImportError as error:
        raise refusal(f"{name} is a lambda, closure or method, {parsing.needs_extra('closures', error)}") from error
    return pickling


@lru_cache(maxsize=4096)
def named(name: str) -> CallDefinition:
    return CallDefinition(name, _ANY_ARGUMENTS)


@lru_cache(maxsize=4096)
def _importable(path: str, function: Callable[..., Any]) -> CallDefinition:
    """Return the definition of an importable function. Its arguments are stored by name, like a declared job's."""
    return CallDefinition(name_of(function), _call_signature(function))


def _call_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        # A decorator's wrapper may take other arguments than the function that it wraps.
        return signature_of(function, follow_wrapped=False)
    except ValueError:  # Some built-in functions have no signature.
        return _ANY_ARGUMENTS


def name_of(function: Callable[..., Any]) -> str:
    owner = function if hasattr(function, "__qualname__") else type(function)
    name = f"{owner.__module__}.{owner.__qualname__}".replace(".<locals>", "")
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        name += f":{function.__code__.co_firstlineno}"
    return CALL_PREFIX + printable(name)[len(CALL_PREFIX) - parsing.MAX_NAME_LENGTH :]


def bind_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments) -> BoundJob:
    refuse_generator(function)
    if path := path_to(function):
        definition = _importable(path, function)
        return BoundJob(definition, {FUNCTION: path, **definition.bind(args, kwargs)})
    definition = named(name_of(function))
    signature = _call_signature(function)
    CallDefinition(definition.name, signature).bind(args, kwargs)
    filled = list(signature.parameters.values())[: len(args)]
    if all(each.kind is each.POSITIONAL_OR_KEYWORD for each in filled):
        # Store the arguments by name, because the admin masks secrets by their names.
        kwargs = dict(zip([each.name for each in filled], args, strict=True)) | kwargs
        args = ()
    pickled, models = _pickling(InvalidJob, definition.name).dumps(function, definition.name)
    source = {"python": _PYTHON, "models": models, "pickle": pickled}
    return BoundJob(definition, {FUNCTION: source, **definition.bind(args, kwargs)})


def unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], Arguments]:
    """Unwrap any nested partials. Return the function, its positional arguments and its keyword arguments."""
    args: tuple[Any, ...] = ()
    kwargs: Arguments = {}
    while isinstance(function, partial):
        function, args, kwargs = function.func, (*function.args, *args), {**function.keywords, **kwargs}
    return function, args, kwargs
