"""Records of made-up nodes."""

from gpu_fryer.output.stdout import json_line
from gpu_fryer.records.events import WrongResult
from streams import sample, stream

MODEL = "NVIDIA H100 80GB HBM3"


def events(
    node,
    gpus=2,
    tflops=682,
    day=1,
    wrong=False,
    driver="580.1",
    vbios="96.1",
    run=None,
    seconds=10,
    cards="u",
    **sensors,
):
    fault = [WrongResult(0, "bf16", 1, "host", 0, 0, "0x0", "0x1", "burn", False)] * wrong
    told = stream(
        seconds, [MODEL] * gpus, lambda _, gpu: sample(gpu, tflops, **sensors), fault, **(run or {})
    )
    header = told[0]
    header.run.host, header.run.started_at = node, f"2027-01-{day:02}T00:00:00Z"
    header.driver_version = driver
    for gpu in header.detected_gpus:
        gpu.vbios, gpu.pci_address = vbios, f"0:{gpu.index}"
        gpu.uuid = f"{cards}{gpu.index}"
    return told


def record(node, **more):
    return b"".join(map(json_line, events(node, **more)))
