"""Lets a page run `ssh NODE [sudo] COMMAND` on a simulated node. It opens no connection."""

import os
import shlex

# The command sees only the node's programs, and each absolute path moves under the node's root.
SSH = """#!/bin/sh
node={nodes}/$1
shift
[ "$1" = sudo ] && shift
for word; do
    shift
    case $word in /*) word=$node/root$word ;; esac
    set -- "$@" "$word"
done
PATH=$node/bin
exec "$@"
"""


def provide_ssh(stage):
    program = stage.write(stage.home / "bin/ssh", SSH.format(nodes=shlex.quote(str(stage.home / "nodes"))))
    program.chmod(0o755)
    stage.environment["PATH"] = f"{program.parent}{os.pathsep}{stage.environment['PATH']}"
