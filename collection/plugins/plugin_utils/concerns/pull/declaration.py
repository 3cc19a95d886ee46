"""`farfleet_pull`. ansible-pull pastes its arguments into command lines and templates, so only plain words pass."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.core.errors import FarfleetError
from ...inputs import schemas
from ...inputs.context import Context

PLAIN_URL = re.compile(r"[\w/][\w./:@+~%-]*")
# What comes before the @ of an HTTP URL may be a token even without a colon.
CREDENTIALS = re.compile(r"(?i)(^|\+)https?://[^/]*@|://[^/@]*:[^/]*@")
PLAIN_HOST = re.compile(r"\w[\w.-]*")


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    if CREDENTIALS.search(options["repository"]):
        remedy = "Take it out, and use `key_file`, or a Git credential helper on the node."
        yield context.fault("this URL has a user name, password or token in it", remedy, "repository")
    elif not PLAIN_URL.fullmatch(options["repository"]):
        remedy = "Give a URL or an absolute path, of letters, digits and . / : @ + ~ % _ -."
        yield context.fault("ansible-pull would misread this address", remedy, "repository")
    if options.get("signers") and not options.get("require_signed"):
        yield context.fault("signatures would not be checked", "Add `require_signed: true`.", "signers")
    if context.host and not PLAIN_HOST.fullmatch(context.host):
        yield context.fault(
            f"{context.host} is a name that `--limit` would misread", "Name it with letters, digits and . _ -."
        )


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    return {**schemas.defaults("pull"), **options, "host": context.host}
