"""Reading API requests as people really send them."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec
from rest_framework import serializers
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from routes_app.problems import invalid


class AnyJSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        try:
            data = msgspec.json.decode(stream.read().decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise invalid(f"The body must be JSON, in UTF-8: {error}.") from None
        if not isinstance(data, dict):
            raise invalid("The body must be a JSON object.")
        return data


class AlwaysJSON(BaseContentNegotiation):
    """`curl -d` labels JSON as a form, so Content-Type and Accept decide nothing."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class LooseChoiceField(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data.strip().lower() if isinstance(data, str) else data)


class StrictSerializer(serializers.Serializer[Any]):
    """Refuses unknown fields: a misspelt limit or filter must not pass as no limit or filter."""

    serializer_choice_field: Any = LooseChoiceField

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := [n for n in data if n not in self.fields]):
            raise serializers.ValidationError({name: ["Unknown field."] for name in unknown})
        return super().to_internal_value(data)

    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        serializer = cls(data=data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)
