import json
import sys
from pathlib import Path

from farfleet.simulator import SimulatedNode

folder = Path(sys.argv[1])
h100, a100, a30 = nodes = [SimulatedNode(folder / name) for name in ("h100", "a100", "a30")]
converged = {node.folder.name: [node.layout(gpu) for gpu in range(len(node.models))] for node in nodes}

h100.set_layout(0, ["2g.20gb@0", "3g.40gb@4"])
h100.occupy(0, "3g.40gb@4", name="inference")
a100.set_layout(0, [])
a100.set_mode(0, False, False)
a30.clear_calls()
(folder / "before-drift.json").write_text(json.dumps({"layouts": converged, "busy": h100.uuids(0)["3g.40gb@4"]}))
