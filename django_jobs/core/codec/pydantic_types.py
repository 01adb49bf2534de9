"""Recognizes pydantic's types, and rebuilds its models. A project that does not use pydantic never imports it."""

from typing import Any, Literal

Family = Literal["model", "secret", "url", "zone"]

_FAMILIES: dict[tuple[str, str], Family] = {
    ("pydantic.main", "BaseModel"): "model",
    ("pydantic.types", "Secret"): "secret",
    ("pydantic.types", "SecretStr"): "secret",
    ("pydantic.types", "SecretBytes"): "secret",
    ("pydantic.networks", "_BaseUrl"): "url",
    ("pydantic.networks", "_BaseMultiHostUrl"): "url",
    ("pydantic_core._pydantic_core", "TzInfo"): "zone",
}


def family_of(kind: type) -> Family | None:
    return next(filter(None, (_FAMILIES.get((base.__module__, base.__name__)) for base in kind.__mro__)), None)


def generic_parts(kind: Any) -> tuple[type, tuple[Any, ...]]:
    """Return Page and (int,) for Page[int], which has no name that a worker could import."""
    metadata = kind.__pydantic_generic_metadata__
    return metadata["origin"] or kind, metadata["args"]


def build_model(kind: Any, fields: dict[str, Any], given: set[str], extra: Any, private: Any) -> Any:
    """Skip validators and model_post_init(), because they have already processed these values."""
    instance = object.__new__(kind)
    instance.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": extra,
            "__pydantic_private__": private,
        }
    )
    return instance
