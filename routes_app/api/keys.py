"""/api/v1/api-keys"""

from typing import Any

from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from routes_app.api.access import caller_of
from routes_app.api.parsing import StrictSerializer
from routes_app.models import ApiKey
from routes_app.snapshot import snapshot


class ApiKeySerializer(StrictSerializer, serializers.ModelSerializer[ApiKey]):
    routes = serializers.ListField(child=serializers.CharField(), required=False, allow_null=True)

    class Meta:
        model = ApiKey
        fields = ["id", "name", "scope", "routes", "prefix", "created_at", "revoked_at"]


class ApiKeyViewSet(
    mixins.ListModelMixin,
    mixins.RetrieveModelMixin,
    mixins.DestroyModelMixin,
    viewsets.GenericViewSet[ApiKey],
):
    queryset = ApiKey.objects.all()
    serializer_class = ApiKeySerializer

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        # Or a key held to one route could make itself a key for all of them.
        caller_of(request).require_all_routes()

    def create(self, request: Request) -> Response:
        given: dict[str, Any] = ApiKeySerializer.read(request.data)
        key, text = ApiKey.objects.issue(**{**given, "routes": given.get("routes") or []})
        return Response({**ApiKeySerializer(key).data, "key": text}, status=201)

    def perform_destroy(self, key: ApiKey) -> None:
        key.revoke()
        snapshot.refresh()
