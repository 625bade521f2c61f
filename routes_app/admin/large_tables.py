"""Read-only lists of tables with millions of rows: paged by a cursor, and never counted."""

from abc import abstractmethod
from typing import Any, TypeVar

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Model, QuerySet
from django.http import HttpRequest

M = TypeVar("M", bound=Model)
_CURSOR = "before"


class CursorChangeList(ChangeList):
    model_admin: "LargeTableAdmin[Any]"

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        # Out of the parameters, so that a new filter or search starts from the newest.
        for parameters in (self.params, self.filter_params):
            parameters.pop(_CURSOR, None)
        self.cursor = request.GET.get(_CURSOR, "")
        return super().get_queryset(request, exclude_parameters)

    def get_results(self, request: HttpRequest) -> None:
        size = self.list_per_page
        try:
            rows = self.model_admin.newest(request, self.query.strip(), self.cursor, size + 1)
        except ValueError as error:
            raise IncorrectLookupParameters from error
        self.result_list: Any = rows[:size]
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = bool(rows)
        cursor = len(rows) > size and self.model_admin.cursor_of(rows[size - 1])
        self.older_url = cursor and self.get_query_string({_CURSOR: cursor})


class LargeTableAdmin(admin.ModelAdmin[M]):
    change_list_template = "admin/cursor_change_list.html"
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()
    # Shows the search box. `newest` does the searching.
    search_fields = ["id"]

    @abstractmethod
    def newest(self, request: HttpRequest, search: str, cursor: str, limit: int) -> list[M]:
        """Raises ValueError if the cursor or a filter is malformed."""

    def cursor_of(self, row: M) -> str:
        return str(row.pk)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return CursorChangeList

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return queryset, False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: M | None = None) -> bool:
        return False
