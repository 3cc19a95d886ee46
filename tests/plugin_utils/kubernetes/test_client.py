"""What the Kubernetes client says when it cannot do its work. It must never quote a token."""

import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster, NoCredentials, Unreachable
from tests.support.kubernetes_cluster import write_kubeconfig

TOKEN = "-".join(["hush", "hush"])


@pytest.fixture
def closed_port():
    """Bound by the test, so nobody else's, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def failure(kind, kubeconfig, context=None):
    with pytest.raises(kind) as raised:
        Cluster(str(kubeconfig), context).connect().get("/api/v1/nodes/a")
    assert TOKEN not in "".join(traceback.format_exception(raised.value)) + str(raised.value.as_result())
    return str(raised.value)


def test_a_missing_kubeconfig_is_named(tmp_path):
    assert failure(NoCredentials, tmp_path / "none").startswith(f"{tmp_path}/none: there is no such kubeconfig")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text.replace(f'{TOKEN}"', f'{TOKEN}" ]'),
        lambda text: text.replace('"user": {', '"usr": {'),
        lambda text: text.replace('"server"', '"sever"'),
        lambda text: text.replace(TOKEN, TOKEN + "\\n"),
    ],
    ids=["empty", "broken", "no user", "no server", "line break in the token"],
)
def test_a_damaged_kubeconfig_is_not_quoted(tmp_path, closed_port, damage):
    path = write_kubeconfig(tmp_path / "config", closed_port, TOKEN)
    path.write_text(damage(path.read_text()))
    failure(NoCredentials, path)


def test_an_unknown_context_is_named(tmp_path, closed_port):
    assert "context 'prod'" in failure(NoCredentials, write_kubeconfig(tmp_path / "config", closed_port, TOKEN), "prod")


def test_an_unreachable_server_is_named(tmp_path, closed_port):
    said = failure(Unreachable, write_kubeconfig(tmp_path / "config", closed_port, TOKEN))
    assert said.startswith(f"{closed_port}: the Kubernetes API cannot be reached") and "refused" in said


def test_another_servers_not_found_is_no_missing_node(tmp_path):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404, explain=str(self.headers))

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{server.server_port}", TOKEN)
        assert "(HTTP 404) is not from a Kubernetes API" in failure(Unreachable, path)
