"""Why a request to the Kubernetes API failed."""

from __future__ import annotations

from ...module_utils.core.errors import FarfleetError, NoPermission


class NoCredentials(FarfleetError):
    kind = "no_credentials"


class Unreachable(FarfleetError):
    kind = "unreachable"


class Forbidden(NoPermission):
    """The credentials are good, but RBAC or an admission rule does not allow the request."""

    def __init__(self, cause: str, *, remedy: str, where: str = "", reasons: tuple[str, ...] = ()) -> None:
        super().__init__(cause, where=where, remedy=remedy)
        # The API server's own words for the causes, such as NamespaceTerminating.
        self.reasons = reasons


class Rejected(FarfleetError):
    """Any other refusal by the API server."""

    def __init__(self, status: int, cause: str, *, where: str, remedy: str) -> None:
        super().__init__(cause, where=where, remedy=remedy)
        self.status = status


class TryLater(Rejected):
    """The same request may succeed later: after `seconds`, if the server has said when."""

    def __init__(self, status: int, cause: str, *, where: str, seconds: int | None) -> None:
        super().__init__(status, cause, where=where, remedy="Run again once the API server has recovered.")
        self.seconds = seconds
