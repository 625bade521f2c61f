"""Django's admin for routes, API keys and idempotency keys."""

from django.contrib import admin

from routes_app.admin import api_keys, idempotency_keys, routes

__all__ = ["api_keys", "idempotency_keys", "routes"]

admin.site.site_header = admin.site.site_title = "Relay"
admin.site.index_title = "Administration"
admin.site.site_url = None
# It would load whatever is selected, and every row that refers to it.
admin.site.disable_action("delete_selected")
