"""The admin site, which stands in for `django.contrib.admin` among the installed apps."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.apps import AdminConfig
from django.http import HttpRequest

_FIRST = {"routes_app": -2, "delivery": -1}


class RelayAdminSite(admin.AdminSite):
    site_header = site_title = "Relay"
    index_title = "Administration"
    site_url = None
    # Beside it, the lists have no room for their columns.
    enable_nav_sidebar = False

    def __init__(self, name: str = "admin") -> None:
        super().__init__(name)
        # It would load whatever is selected, and every row that refers to it.
        self.disable_action("delete_selected")

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        apps = super().get_app_list(request, app_label)
        for app in apps:
            app["models"].sort(key=lambda model: model["object_name"] != "Route")
        return sorted(apps, key=lambda app: _FIRST.get(app["app_label"], 0))


class RelayAdminConfig(AdminConfig):
    default_site = "routes_app.admin_site.RelayAdminSite"
