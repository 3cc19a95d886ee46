import errno
import os

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    InvalidInput,
    InvalidInputs,
    Refused,
    error_of_task,
    explained,
    failure_in,
)
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml

BUSY = Refused("it is busy", where="GPU 0", remedy="Wait.")


def test_several_errors_keep_their_own_remedies_and_get_no_other():
    both = InvalidInputs([BUSY, InvalidInput("it is too large", remedy="Ask for less.")])

    assert isinstance(both, InvalidInput)
    assert both.as_result()["error"]["kind"] == "invalid_input"
    assert str(both) == "GPU 0: it is busy. Wait.\nit is too large. Ask for less."


def test_a_task_that_farfleet_failed_is_passed_on_as_it_is():
    error = error_of_task(BUSY.as_result(), "gpu-01")

    assert (error.kind, str(error)) == ("refused", "gpu-01: GPU 0: it is busy. Wait.")


def test_a_task_that_ansible_failed_gets_a_remedy():
    unreachable = error_of_task({"unreachable": True, "msg": "No route to host\n"}, "gpu-01")
    failed = {"failed": True, "msg": "Missing sudo password"}

    assert str(unreachable).startswith("gpu-01: No route to host. Check that `ansible HOST --become -m ping` works")
    assert str(error_of_task(failed)).startswith("Missing sudo password. Check the variables")
    assert failure_in(failed) == error_of_task(failed).failure


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        (errno.ENOSPC, "Free some space"),
        (errno.EROFS, "Mount that file system for writing"),
        (errno.ENOENT, "Check the path"),
        (errno.EACCES, "run as root"),
        (errno.EIO, "dmesg"),
    ],
)
def test_an_error_of_the_system_gets_the_remedy_for_its_cause(code, remedy):
    error = explained(OSError(code, os.strerror(code), "/etc/cdi"))

    assert (error.where, error.cause) == ("/etc/cdi", os.strerror(code))
    assert remedy in error.remedy


def test_each_error_of_the_driver_has_a_remedy():
    assert [code for code, (_, remedy) in nvml.ERRORS.items() if not remedy] == []
