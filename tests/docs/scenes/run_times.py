from tests.docs.scenes._running import STAMP, stand_in_for_this_machine

VARYING = (STAMP, r" +\d+\.\d+(?: s)?", r" +(?=2g\.12gb *$)")
# Each waits for the other, so that they run side by side however slow the machine is.
TRAIN = """touch "started-$1"
timeout 60 sh -c 'until [ -e started-1 ] && [ -e started-2 ]; do sleep 0.05; done'
"""


def prepare(stage):
    stand_in_for_this_machine(stage, ["A30"])
    stage.write("train.sh", TRAIN)
