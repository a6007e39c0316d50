"""The process that reads one card, so that a call which blocks or segfaults costs only that one."""

from gpu_fryer.nvidia.nvml import card as nvml
from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import Attach, Driver, Read
from gpu_fryer.sensors.simulated import MAX_GPUS, SimulatedCard


def serve(channel: ParentChannel) -> None:
    order = channel.expect(Attach)
    channel.send(driver := nvml.start(order.library) if order.library else Driver(MAX_GPUS, None))
    reader = nvml.NvmlCard(order, driver) if order.library else SimulatedCard(order.card_index)
    channel.send(reader.card)
    while True:
        channel.send(reader.read(channel.expect(Read)))
