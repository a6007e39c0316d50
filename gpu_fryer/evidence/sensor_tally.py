"""One GPU's sensor readings over a run."""

from collections import Counter

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.tallies import RunningStats, WorstWindow
from gpu_fryer.evidence.throttle_tally import ThrottleTally
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.events import SENSORS, Gpu, Sample, Throttle

_THERMAL = {"HW_THERMAL_SLOWDOWN", "SW_THERMAL_SLOWDOWN"}


class SensorTally:
    def __init__(self, gpu: Gpu, duration_s: int) -> None:
        self._gpu = gpu
        self._settle_s = min(limits.SENSORS_SETTLE_S, duration_s // 3)
        self._burning_s = 0
        self.answered_s = self.silent_s = self.longest_silence_s = 0
        self.stats = {name: RunningStats() for name, spec in SENSORS.items() if spec.title}
        self.unanswered_s = WorstWindow()
        self.too_hot_s, self.low_clock_s = WorstWindow(), WorstWindow()
        self.power_readable = self.clock_readable = False
        # The burn's own figures. Power and clock are from its settled seconds only.
        self.burn_temp_celsius, self.power_w, self.sm_clock_mhz = (
            RunningStats(),
            RunningStats(),
            RunningStats(),
        )
        self.burn_throttled_samples: Counter[Throttle] = Counter()
        self.low_clock_mhz, self.low_clock_power_w = RunningStats(), RunningStats()

        self.throttle_readable = False
        self.throttling = ThrottleTally()
        self.counted_throttling_s = 0.0
        self.pcie_s: Counter[tuple[int, int]] = Counter()
        """Seconds under load at each generation and width. An idle link slows down by design."""
        self.widest_pcie = 0
        self.poor_pcie_s = WorstWindow()

    def add(self, sample: Sample, second: int, fed_s: float) -> None:
        self.answered_s += sample.sensors_answered
        self.silent_s = 0 if sample.sensors_answered else self.silent_s + 1
        if self.silent_s:
            self.longest_silence_s = max(self.silent_s, self.longest_silence_s)
            self.unanswered_s.add(second)
        burning = fed_s > 0.5 and not sample.check
        self._burning_s = self._burning_s + 1 if burning else 0
        for name, stats in self.stats.items():
            if value := getattr(sample, name):
                stats.add(value)
        if burning and sample.temp_celsius:
            self.burn_temp_celsius.add(sample.temp_celsius)
        if second > self._settle_s and self._burning_s > 1:
            if sample.power_w:
                self.power_w.add(sample.power_w)
            if sample.sm_clock_mhz:
                self.sm_clock_mhz.add(sample.sm_clock_mhz)

        if (sample.pcie_width or 0) > self.widest_pcie:
            self.widest_pcie = sample.pcie_width or 0
        self.power_readable |= sample.power_w is not None
        self.clock_readable |= sample.sm_clock_mhz is not None
        self.throttle_readable |= sample.throttled_s is not None
        if sample.throttled_s and self._only_counted(sample, burning):
            self.counted_throttling_s += max(sample.throttled_s.values())
        elif sample.throttled_s:
            self.throttling.add(second, sample.throttled_s)
            if not sample.check:
                self.burn_throttled_samples.update(sample.throttled_s.keys())
        slowdown_celsius = self._gpu.slowdown_celsius
        if slowdown_celsius and (sample.temp_celsius or 0) >= slowdown_celsius:
            self.too_hot_s.add(second)
        if burning and second > limits.SETTLE_S:
            self._add_if_low_clock(sample, second)
        if (
            second > 1
            and (burning or sample.check)
            and sample.pcie_generation
            and sample.pcie_width
        ):
            self.pcie_s[sample.pcie_generation, sample.pcie_width] += 1
            best = self._gpu.max_pcie
            if best and best.exceeds(sample.pcie_generation, sample.pcie_width):
                self.poor_pcie_s.add(second)

    def _only_counted(self, sample: Sample, burning: bool) -> bool:
        """Whether a thermal counter grew with no flag, on a cool card at full speed."""
        gpu, core = self._gpu, sample.temp_celsius
        if not (core and sample.throttle_unflagged and set(sample.throttled_s or ()) <= _THERMAL):
            return False
        temperatures = (core, gpu.max_celsius), (sample.memory_temp_celsius, gpu.max_memory_celsius)
        cool = all(
            (celsius or 0) <= (rated or limits.USUAL_RATED_CELSIUS) - limits.COOL_MARGIN_CELSIUS
            for celsius, rated in temperatures
        )
        least_mhz = limits.LOW_CLOCK_SHARE * (gpu.max_sm_clock_mhz or 0)
        return cool and not (burning and (sample.sm_clock_mhz or least_mhz) < least_mhz)

    def _add_if_low_clock(self, sample: Sample, second: int) -> None:
        mhz, top_mhz = sample.sm_clock_mhz, self._gpu.max_sm_clock_mhz
        watts, limit_w = sample.power_w, sample.power_limit_w
        if not (mhz and top_mhz and watts) or mhz >= limits.LOW_CLOCK_SHARE * top_mhz:
            return
        # A GB10 has no power limit to read.
        if not limit_w or watts < limits.LOW_POWER_SHARE * limit_w:
            self.low_clock_s.add(second)
            self.low_clock_mhz.add(mhz)
            self.low_clock_power_w.add(watts)

    @property
    def usual_pcie(self) -> PcieLink | None:
        return PcieLink(*self.pcie_s.most_common(1)[0][0]) if self.pcie_s else None
