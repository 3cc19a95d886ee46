"""A real engine in namespaces of its own. A simulated systemd's jobs start it, signal it and stop it."""

import os
import signal
import subprocess
import time

from farfleet.simulator import systemd

# The engines write to these folders, whatever they are told.
PRIVATELY = 'mount -t tmpfs none /run && mount -t tmpfs none /opt && exec "$@"'


class PrivateDaemon:
    """`programs` is an unpacked package tree. The command `probe` prints `sign` once the daemon answers."""

    def __init__(self, programs, argv, log, probe, sign):
        self.argv, self.log, self.probe, self.sign = argv, log, probe, sign
        self.environment = {"PATH": f"{programs}/usr/bin:{programs}/usr/sbin:{os.defpath}:/usr/sbin"}
        self.process = None

    def on_systemctl(self, root, verb, unit):
        {"start": self.start, "stop": self.stop, "reload": self.reload}[verb]()

    def start(self):
        argv = ["unshare", "--net", "--mount", "sh", "-c", PRIVATELY, "sh", *self.argv]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(argv, env=self.environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while self.sign not in self.answer():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise systemd.JobFailed(self.log.read_text())
            time.sleep(0.2)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)

    def answer(self):
        return subprocess.run(self.probe, env=self.environment, capture_output=True, text=True).stdout
