"""/api/v1/routes"""

from typing import Any

from django.db import transaction
from django.db.models import ProtectedError, QuerySet
from rest_framework import serializers, viewsets
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from routes_app import problems
from routes_app.api.access import caller_of
from routes_app.api.parsing import LooseChoiceField, StrictSerializer
from routes_app.models import Route
from routes_app.models.route import shown
from routes_app.providers import PROVIDERS
from routes_app.snapshot import snapshot
from routes_app.validation import NAME

_OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}


class RouteSerializer(StrictSerializer, serializers.ModelSerializer[Route]):
    """Only reads types: the model's own `full_clean` judges the values."""

    destination_url = serializers.CharField()
    path = serializers.CharField(allow_blank=True, **_OPTIONAL)
    provider = LooseChoiceField(PROVIDERS, **_OPTIONAL)
    rate_limits = serializers.JSONField(**_OPTIONAL)
    headers = serializers.JSONField(**_OPTIONAL)
    signing_secret = serializers.CharField(allow_blank=True, **_OPTIONAL)

    class Meta:
        model = Route
        fields = [field.name for field in Route._meta.fields]

    def to_representation(self, route: Route) -> dict[str, Any]:
        secret = ("destination_url", "headers", "signing_secret")
        return {
            **super().to_representation(route),
            **{field: shown(field, getattr(route, field)) for field in secret},
            "path": route.path or None,
            "provider": route.effective_provider,
            "allow_private_network": route.reaches_private_network,
        }

    def create(self, validated_data: dict[str, Any]) -> Route:
        return self.update(Route(), validated_data)

    def update(self, route: Route, validated_data: dict[str, Any]) -> Route:
        left_out = (
            {} if self.partial else {n: None for n, f in self.fields.items() if not f.read_only}
        )
        for name, value in (left_out | validated_data).items():
            default = Route._meta.get_field(name).get_default()  # type: ignore[union-attr]
            setattr(route, name, default if value is None else value)
        route.full_clean()
        route.save()
        transaction.on_commit(snapshot.refresh, robust=True)
        return route


class RouteViewSet(viewsets.ModelViewSet[Route]):
    serializer_class = RouteSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[Route]:
        held_to = caller_of(self.request).routes
        return Route.objects.filter(name__in=held_to) if held_to else Route.objects.all()

    def get_object(self) -> Route:
        # Locked for a change, so that two PATCHes at once don't undo one another.
        lock = self.request.method not in SAFE_METHODS
        return route_named(self.request, self.kwargs["name"], lock=lock)

    def create(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        caller_of(request).require_all_routes()
        response = super().create(request, *args, **kwargs)
        response["Location"] = f"/api/v1/routes/{response.data['name']}"
        return response

    @transaction.atomic
    def update(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return super().update(request, *args, **kwargs)

    @transaction.atomic
    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        try:
            self.get_object().delete()
        except ProtectedError as error:
            raise problems.Problem(409, "route_in_use", error.args[0]) from None
        transaction.on_commit(snapshot.refresh, robust=True)
        return Response(status=204)


def route_named(request: Request, name: str, *, lock: bool = False) -> Route:
    """The route, if the request's key may use it."""
    routes = Route.objects.select_for_update(no_key=True) if lock else Route.objects.all()
    route = routes.filter(name__iexact=name).first() if NAME.fullmatch(name) else None
    if route is None:
        raise problems.route_not_found()
    caller_of(request).require_route(route.name)
    return route
