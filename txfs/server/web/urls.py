"""Build and parse page URLs. Paths round-trip, even if they are not UTF-8."""

import re
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request

from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates


def build_url(route: str, /, **parameters: object) -> str:
    """Build a relative URL, which stays below the secret path prefix. Falsy parameters are omitted."""
    present = {name: 1 if value is True else value for name, value in parameters.items() if value}
    query = urlencode(present, safe="/", errors="surrogateescape")
    return f".{route}?{query}" if query else f".{route}"


class PageUrl:
    """A request's route and query parameters. Empty parameters count as absent."""

    def __init__(self, request: Request) -> None:
        self.route: str = request.scope["path"]
        self._parameters = dict(parse_qsl(request.url.query, errors="surrogateescape"))
        self.path = self._parameters.get("path")

    def has_parameter(self, name: str) -> bool:
        """Return whether the query has a value for `name`."""
        return name in self._parameters

    def get_text(self, name: str) -> str | None:
        """Return a parameter with its invalid bytes escaped."""
        return escape_surrogates(self._parameters.get(name, "")) or None

    def get_int(self, name: str) -> int | None:
        """Return a parameter that must be a non-negative integer."""
        if (text := self.get_text(name)) is None:
            return None
        if not re.fullmatch("[0-9]{1,18}", text):
            raise TxfsError(
                "invalid", f"Parameter `{name}` must be an integer", text[:100], "Correct the URL."
            )
        return int(text)

    def replace(self, /, **overrides: object) -> str:
        """Return this URL with `overrides` applied. None removes a parameter."""
        return build_url(self.route, **(self._parameters | overrides))
