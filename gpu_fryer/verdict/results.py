"""The figures of a run."""

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.conclusions import BurnResult, GpuResult, Results
from gpu_fryer.records.events import Throttle


def results(evidence: Evidence) -> Results:
    gpus = [_result(seen) for seen in evidence.gpus.values()]
    return Results(gpus, evidence.seconds, evidence.host, evidence.host_available_bytes.least)


def _result(seen: GpuEvidence) -> GpuResult:
    sensors, swept, total_bytes = seen.sensors, seen.checks.get("memory"), seen.gpu.memory_bytes
    watts, limit_w, samples = (
        sensors.power_w.mean,
        sensors.power_limit_w.mean,
        sensors.burn_throttled_samples,
    )

    def count(*reasons: Throttle) -> int | None:
        return max(samples[reason] for reason in reasons) if sensors.throttle_readable else None

    return GpuResult(
        burn_result=BurnResult(
            gpu_idx=seen.gpu.index,
            flops_max=seen.flops.most,
            flops_min=seen.flops.least,
            temp_max=sensors.burn_temp_celsius.most,
            temp_min=sensors.burn_temp_celsius.least,
            throttling_hw=count("HW_SLOWDOWN", "HW_POWER_BRAKE_SLOWDOWN"),
            throttling_thermal_sw=count("SW_THERMAL_SLOWDOWN"),
            throttling_thermal_hw=count("HW_THERMAL_SLOWDOWN"),
        ),
        flops_avg=seen.speed.overall.flops if seen.setup else None,
        flops_stddev=seen.flops.stddev,
        flops_by_precision={name: t.whole.overall.flops for name, t in seen.speeds.items()},
        temp_avg=sensors.burn_temp_celsius.mean,
        memory_temp_max=sensors.memory_temp_celsius.most,
        power_avg_w=watts,
        power_limit_w=limit_w,
        power_share=watts / limit_w if watts and limit_w else None,
        sm_clock_avg_mhz=sensors.sm_clock_mhz.mean,
        memory_bytes=seen.setup.memory_bytes if seen.setup else None,
        products_checked=seen.checked,
        products_wrong=seen.wrong,
        checks=seen.checks,
        memory_share=(swept.covered_bytes or 0) / total_bytes if swept and total_bytes else None,
        driver_state=seen.driver.last,
    )
