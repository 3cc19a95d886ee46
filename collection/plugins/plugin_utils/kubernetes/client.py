"""The Kubernetes API through the user's kubeconfig, with objects as plain data."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from ...module_utils.core.errors import explained
from . import kubeconfig
from .errors import Forbidden, NoCredentials, Rejected, TryLater, Unreachable

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

    from .connection import Connection

FIELD_MANAGER = "farfleet"
PAGE_SIZE = 500
CONFLICT_RETRIES = 20
# A busy server is asked again so many times, as by kubectl. It says when, or else the pause grows to this many seconds.
BUSY_RETRIES = 10
LONGEST_PAUSE = 2
LONGEST_RETRY_AFTER = 60
BUSY = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)

Object = dict[str, Any]


@dataclass(frozen=True)
class Cluster:
    """Which kubeconfig and context to use. `kubeconfig` may list several files, as $KUBECONFIG does."""

    kubeconfig: str | None = None
    context: str | None = None

    def connect(self) -> Api:
        """Read the kubeconfig. Nothing else is ever tried: no in-cluster account, no default address."""
        # Fleets without Kubernetes need not have urllib3, or wait for its import.
        try:
            from .connection import Connection
        except ModuleNotFoundError as error:
            raise explained(error) from error
        return Api(Connection(kubeconfig.load(self.kubeconfig, self.context)))


class Api:
    """Paths are the API's own, such as /api/v1/nodes/gpu-1, and `query` its parameters, such as labelSelector."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.server = connection.server

    def get(self, path: str) -> Object | None:
        return self._unless_missing("GET", path)

    def items(self, path: str, **query: str) -> list[Object]:
        try:
            return self._pages(path, limit=str(PAGE_SIZE), **query)
        except Rejected as error:
            if error.status != HTTPStatus.GONE:
                raise
            # The listing expired between two pages.
            return self._pages(path, **query)

    def create(self, path: str, body: Object, **query: str) -> Object:
        return self.request("POST", path, body, fieldManager=FIELD_MANAGER, **query)

    def patch(self, path: str, body: Object, **query: str) -> Object:
        """Send a merge patch, which never creates the object."""
        return self.request("PATCH", path, body, "application/merge-patch+json", fieldManager=FIELD_MANAGER, **query)

    def update(self, path: str, decide: Callable[[Object], Object | None]) -> Object:
        """Send the merge patch that `decide` makes of the object, deciding again if another writer came between."""
        for attempts_left in reversed(range(CONFLICT_RETRIES)):
            current = self.request("GET", path)
            patch = decide(current)
            if not patch:
                break
            metadata = {**patch.get("metadata", {}), "resourceVersion": current["metadata"]["resourceVersion"]}
            try:
                return self.patch(path, {**patch, "metadata": metadata})
            except Rejected as error:
                if error.status != HTTPStatus.CONFLICT or not attempts_left:
                    raise
        return current

    def delete(self, path: str, options: Object | None = None) -> None:
        self._unless_missing("DELETE", path, options)

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: str
    ) -> Object:
        for attempt in range(BUSY_RETRIES):
            try:
                return self.request_once(method, path, body, content_type, **query)
            except TryLater as busy:
                time.sleep(min(2**attempt / 4, LONGEST_PAUSE) if busy.seconds is None else busy.seconds)
        return self.request_once(method, path, body, content_type, **query)

    def request_once(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: str
    ) -> Object:
        """For a caller that has a deadline of its own, and so handles TryLater itself."""
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": FIELD_MANAGER}
        target = f"{path}?{urlencode(query)}" if query else path
        response = self._connection.send(method, target, headers, None if body is None else json.dumps(body))
        try:
            answer = json.loads(response.data)
        except ValueError:
            answer = None
        if response.status < HTTPStatus.MULTIPLE_CHOICES and isinstance(answer, dict):
            return answer
        is_status = isinstance(answer, dict) and answer.get("kind") == "Status"
        raise self._error(method, path, response, answer if is_status else {})

    def _pages(self, path: str, **query: str) -> list[Object]:
        found: list[Object] = []
        while True:
            page = self.request("GET", path, **query)
            if not {"items", "metadata"} <= page.keys():
                raise self._not_kubernetes(f"GET {path}", HTTPStatus.OK)
            found += page["items"] or ()
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    def _error(self, method: str, path: str, response: BaseHTTPResponse, answer: Object) -> Exception:
        """Only a Status object is quoted: a proxy's error page may repeat the request, with its token."""
        status, request = response.status, f"{method} {path}"
        if status == HTTPStatus.UNAUTHORIZED:
            remedy = "Log in again, or choose another `kubeconfig` or `context`."
            return NoCredentials("the API server rejects the credentials", where=self.server, remedy=remedy)
        causes = (answer.get("details") or {}).get("causes") or ()
        message = answer.get("message") or f"the server answers HTTP {status}"
        message = " ".join([message, *(each["message"] for each in causes if each.get("message", "") not in message)])
        retry_after = response.headers.get("Retry-After", "")
        seconds = min(int(retry_after), LONGEST_RETRY_AFTER) if retry_after.isdecimal() else None
        # A new etcd leader causes a passing 500. For a POST it may be final, as with two budgets on one pod.
        if status in BUSY or (status >= HTTPStatus.INTERNAL_SERVER_ERROR and (seconds is not None or method != "POST")):
            return TryLater(status, message, where=request, seconds=seconds)
        # The API server answers in plain text for an API group that it does not have, but marks every answer.
        if status < HTTPStatus.BAD_REQUEST or not (answer or "Audit-Id" in response.headers):
            return self._not_kubernetes(request, status)
        if status == HTTPStatus.FORBIDDEN:
            remedy = "Grant that to the kubeconfig's user, or choose another `kubeconfig` or `context`."
            reasons = tuple(each.get("reason", "") for each in causes)
            return Forbidden(message, where=self.server, remedy=remedy, reasons=reasons)
        remedy = "That is the API server's answer. Check the object with `kubectl describe`, and run again."
        return Rejected(status, message, where=request, remedy=remedy)

    def _not_kubernetes(self, request: str, status: int) -> Unreachable:
        cause = f"the answer to {request} (HTTP {status}) is not from a Kubernetes API"
        return Unreachable(cause, where=self.server, remedy="Check the kubeconfig's server and proxy.")

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.request(method, path, body)
        except Rejected as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise


def labels_of(thing: Mapping[str, Any]) -> dict[str, str]:
    return dict(thing["metadata"].get("labels") or {})


def annotations_of(thing: Mapping[str, Any]) -> dict[str, str]:
    return dict(thing["metadata"].get("annotations") or {})


def is_ready(thing: Mapping[str, Any]) -> bool:
    """For a pod or a node."""
    conditions = thing.get("status", {}).get("conditions", ())
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
