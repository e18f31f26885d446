"""What every section of the settings shares."""

from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Section(BaseModel):
    """Values arrive as text, as typed, and take the type of their field: the id 007 and the language `no` survive."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,  # receipts hash the values' text, so a default of 6 must be the stored 6.0
    )

    @model_validator(mode="before")
    @classmethod
    def _unset(cls, values: Any) -> Any:
        """Unset empty values. One call for all fields is cheaper, and a version holds a section for each partition."""
        if not isinstance(values, dict):
            return values
        blank = (key for key, value in values.items() if isinstance(value, str) and value in ("", "null", "~"))
        return values | {key: None for key in blank if cls._is_optional(key)}

    @classmethod
    def _is_optional(cls, key: str) -> bool:
        return key in cls.model_fields and type(None) in get_args(cls.model_fields[key].annotation)


def split_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Share = Annotated[float, Field(ge=0, le=1)]
