"""Reading API requests as people really send them."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import IO, Any, NoReturn

import msgspec
from django.http import QueryDict
from rest_framework import serializers
from rest_framework.metadata import BaseMetadata
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from routes_app.problems import invalid

_MOST_NAMED = 10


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


class NoMetadata(BaseMetadata):
    """OPTIONS answers with Allow alone. The OpenAPI description has the rest."""

    def determine_metadata(self, request: Request, view: Any) -> dict[str, Any]:
        return {}


class LooseChoiceField(serializers.ChoiceField):
    def fail(self, key: str, **details: Any) -> NoReturn:
        if key == "invalid_choice":
            raise serializers.ValidationError(f"Give one of: {', '.join(self.choices)}.")
        super().fail(key, **details)

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data.strip().lower() if isinstance(data, str) else data)


# A misspelt limit or filter must not pass as no limit or filter. This is no docstring because
# the OpenAPI description would show it on every subclass.
class StrictSerializer(serializers.Serializer[Any]):
    serializer_choice_field: Any = LooseChoiceField

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (faults := dict(islice(self._faults(data), _MOST_NAMED))):
            raise serializers.ValidationError(faults)
        return super().to_internal_value(data)

    @classmethod
    def read(cls, data: Any, *, partial: bool = False) -> dict[str, Any]:
        serializer = cls(data=data, partial=partial)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def _faults(self, data: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
        for name in data:
            if name not in self.fields:
                near = get_close_matches(name[:100].lower(), list(self.fields), n=1)
                yield name[:100], ["Unknown field." + (f" Did you mean {near[0]}?" if near else "")]
            elif isinstance(data, QueryDict) and len(data.getlist(name)) > 1:
                yield name, ["Give this only once."]
