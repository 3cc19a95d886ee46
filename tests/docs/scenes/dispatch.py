from tests.docs.scenes._running import STAMP, TOOK

VARYING = (STAMP, TOOK)
