"""Every figure that needs a GPU, quickest first. Run it again to go on; `rehearse` tries it in miniature on a CPU.

python examples/gpu_benchmark.py cifar10.npz results [rehearse]
"""

import sys
from pathlib import Path

from keras_jump.experiments.bench import bench, summarise
from keras_jump.experiments.device_check import check_device
from keras_jump.experiments.speed import speed

data, out, rehearsing = sys.argv[1], Path(sys.argv[2]), sys.argv[3:] == ["rehearse"]
recipe = {"recipe": "cifar10", **({"backbone": "mlp", "limit": 256, "epochs": 2} if rehearsing else {})}

print(check_device("cpu:0" if rehearsing else "gpu:0"))
timed = ["jump:trusted=0.55", "jump:trusted=0.28", "jump-paper"][: 1 if rehearsing else None]
print(speed(data, timed, out=out / "speed", **{"epochs": 13, **recipe}).to_string())
for noise in ["sym:0.5"] if rehearsing else ["sym:0.5", "sym:0.8", "asym:0.4"]:
    print(summarise(bench(data, [noise], ["jump", "jump-paper"], out / "accuracy", **recipe)).to_string(), flush=True)
for noise in ["sym:0.8"] if rehearsing else ["sym:0.8", "worse_label", "sym:0.5"]:
    print(summarise(bench(data, [noise], ["jump-semi"], out / "semi", **recipe)).to_string(), flush=True)
