"""The Kubernetes API through the official client and the user's kubeconfig, with objects as plain data."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from multiprocessing.util import get_temp_dir
from pathlib import Path
from typing import Any

from ...module_utils.core.errors import FarfleetError, NoPermission, Unsupported

FIELD_MANAGER = "farfleet"
DEFAULT_KUBECONFIG = "~/.kube/config"
# Seconds to wait for a connection, and for each part of the answer.
TIMEOUT = (10.0, 60.0)
PAGE_SIZE = 500
CONFLICT_RETRIES = 20

Object = dict[str, Any]


class NoCredentials(FarfleetError):
    kind = "no_credentials"


class Unreachable(FarfleetError):
    kind = "unreachable"


class Forbidden(NoPermission):
    """The credentials are good, but RBAC does not allow the request."""


class Rejected(FarfleetError):
    """Any other refusal by the API server."""

    def __init__(self, status: int, cause: str, *, where: str) -> None:
        super().__init__(cause, where=where)
        self.status = status


@dataclass(frozen=True)
class Cluster:
    """Which kubeconfig and context to use. `kubeconfig` may list several files, as $KUBECONFIG does."""

    kubeconfig: str | None = None
    context: str | None = None

    def connect(self) -> Api:
        """Read the kubeconfig. Nothing else is ever tried: no in-cluster account, no default address."""
        # Importing takes a third of a second, which fleets without Kubernetes should not pay.
        try:
            from kubernetes import client, config
        except ImportError as error:
            raise Unsupported(
                "the controller has no Kubernetes client", remedy="Run `pip install kubernetes`."
            ) from error

        files = self.kubeconfig or os.environ.get("KUBECONFIG") or DEFAULT_KUBECONFIG
        remedy = "Set `kubeconfig` and `context`, or $KUBECONFIG, so that `kubectl get nodes` works on the controller."
        if not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
            raise NoCredentials("there is no such kubeconfig on the controller", where=files, remedy=remedy)
        settings = client.Configuration(host="")
        try:
            # The client unpacks keys into files, and its clean-up never runs in Ansible's forks. This folder's does.
            config.load_kube_config(files, self.context, settings, temp_file_path=get_temp_dir())
        except Exception:
            # The client raises many kinds of exception, and its messages quote the file, tokens included.
            wanted = f"context {self.context!r}" if self.context else "current context"
            raise NoCredentials(
                f"this is not a kubeconfig with a usable {wanted}", where=files, remedy=remedy
            ) from None
        if not settings.host:
            raise NoCredentials("the context's cluster has no server", where=files, remedy=remedy)
        settings.retries = 1
        return Api(client.ApiClient(settings))


class Api:
    """Paths are the API's own, such as /api/v1/nodes/gpu-1, and `query` its parameters, such as labelSelector."""

    def __init__(self, official: Any) -> None:
        self._official = official
        self.server = str(official.configuration.host)

    def get(self, path: str) -> Object | None:
        return self._unless_missing("GET", path)

    def items(self, path: str, **query: str) -> list[Object]:
        found: list[Object] = []
        while True:
            page = self.request("GET", path, limit=str(PAGE_SIZE), **query)
            found += page["items"] or ()
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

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
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        headers = {"Accept": "application/json", "Content-Type": content_type}
        call = self._official.param_serialize(
            method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
        )
        try:
            response = self._official.call_api(*call, _request_timeout=TIMEOUT)
            content = response.read()
        except (HTTPError, ApiException) as error:
            raise Unreachable(
                f"the Kubernetes API cannot be reached ({getattr(error, 'reason', error)})",
                where=self.server,
                remedy="Check that `kubectl get nodes` works on the controller with this kubeconfig.",
            ) from None
        except ValueError:
            # http.client's own message would quote the token.
            remedy = "Remove the line break or other stray character from it."
            raise NoCredentials("the kubeconfig's token cannot be sent", where=self.server, remedy=remedy) from None
        return self._interpret(response.status, content, f"{method} {path}")

    def _interpret(self, status: int, content: bytes, request: str) -> Object:
        if status == HTTPStatus.UNAUTHORIZED:
            remedy = "Log in again, or choose another `kubeconfig` or `context`."
            raise NoCredentials("the API server rejects the credentials", where=self.server, remedy=remedy)
        try:
            answer: Object = dict(json.loads(content))
        except (ValueError, TypeError):
            cause = f"the answer to {request} (HTTP {status}) is not from a Kubernetes API"
            raise Unreachable(cause, where=self.server, remedy="Check the kubeconfig's server and proxy.") from None
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return answer
        causes = [cause.get("message", "") for cause in answer.get("details", {}).get("causes", ())]
        message = answer.get("message", f"HTTP {status}")
        message = " ".join([message, *(cause for cause in causes if cause not in message)])
        if status == HTTPStatus.FORBIDDEN:
            raise Forbidden(message, where=self.server, remedy="Grant that to the kubeconfig's user, or use another.")
        raise Rejected(status, message, where=request)

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.request(method, path, body)
        except Rejected as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise


def has_kubeconfig() -> bool:
    """Whether kubectl would have one. A $KUBECONFIG that names no file counts, so that it is an error."""
    return bool(os.environ.get("KUBECONFIG")) or Path(DEFAULT_KUBECONFIG).expanduser().is_file()


def labels_of(thing: Mapping[str, Any]) -> dict[str, str]:
    return dict(thing["metadata"].get("labels") or {})


def annotations_of(thing: Mapping[str, Any]) -> dict[str, str]:
    return dict(thing["metadata"].get("annotations") or {})


def is_ready(thing: Mapping[str, Any]) -> bool:
    """For a pod or a node."""
    conditions = thing.get("status", {}).get("conditions", ())
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
