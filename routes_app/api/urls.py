from rest_framework.routers import SimpleRouter

from routes_app.api.keys import ApiKeyViewSet
from routes_app.api.routes import RouteViewSet

router = SimpleRouter(trailing_slash=False)
router.register("routes", RouteViewSet, basename="route")
router.register("api-keys", ApiKeyViewSet, basename="api-key")
urlpatterns = router.urls
