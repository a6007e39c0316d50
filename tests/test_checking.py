"""How the burn checks its products."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from faulty import Faulty, Rig
from gpu_fryer.nvidia.cuda_errors import classify
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.records.codes import Code
from gpu_fryer.units import GIB
from gpu_fryer_kernels.devices.base import dtypes
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.matmul.calibration import allocate

BURNT = ["bf16", "fp16", "fp8", "tf32", "fp32"]
precisions = st.sampled_from(BURNT)


@pytest.mark.parametrize("precision", BURNT)
@pytest.mark.slow
def test_a_sound_device_has_every_product_checked_over_several_laps(precision):
    rig = Rig(Faulty(), precision).run(steps=100 if precision == "fp32" else 20)
    assert rig.load.shifted
    assert (rig.at_start, rig.mismatches) == (None, [])
    assert rig.total.checked == rig.total.products > 2 * len(rig.load.matrices.slots)
    assert rig.load.matrices.a.float().std() == pytest.approx(1, abs=0.05)
    assert rig.load.matrices.b.float().std() == pytest.approx(1, abs=0.05)


@settings(max_examples=40)
@given(precisions, st.integers(0, 31), st.integers(0, 6), st.integers(1, 8), st.randoms())
def test_any_flipped_bit_of_a_stored_product_is_caught_and_located(
    precision, bit, steps_after, budget_gib, random
):
    rig = Rig(Faulty(), precision, budget_gib * GIB)
    burn, slots = rig.start(), rig.load.matrices.slots
    burn.step()
    slot = slots[rig.load.products % len(slots)]
    row, column = (random.randrange(size) for size in slot.shape)
    slot.view(torch.uint8)[row, 4 * column + bit // 8] ^= 1 << bit % 8
    for _ in range(steps_after):
        burn.step()
    burn.finish()
    (found,) = rig.mismatches
    assert (found.row, found.column) == (row, column)
    assert int(found.expected_bits, 16) ^ int(found.actual_bits, 16) == 1 << bit


def test_an_operand_that_decays_in_memory_is_caught():
    rig = Rig(Faulty())
    burn = rig.start()
    rig.load.matrices.b.view(torch.int16)[3, 5] ^= 1
    burn.step()
    burn.finish()
    assert rig.total.wrong == rig.total.products - 1


def test_a_unit_that_is_always_wrong_in_the_same_way_is_caught_by_the_shift():
    # Outside the exact product, so that nothing else can catch it.
    rig = Rig(Faulty(lambda out: out[25:26, 40:41].add_(100))).run()
    assert rig.load.shifted
    assert rig.at_start.column == 40
    assert rig.total.wrong > rig.total.products / 2


@pytest.mark.parametrize("precision", BURNT)
@pytest.mark.parametrize(
    "fault",
    [torch.Tensor.zero_, lambda out: out.fill_(torch.nan), lambda out: out.mul_(1 + 2**-22)],
    ids=["zeros", "nan", "slightly off"],
)
def test_a_device_that_is_wrong_everywhere_alike_is_caught_by_the_host(precision, fault):
    assert Rig(Faulty(fault), precision).run().mismatches[0].against == "host"


def test_rounding_that_depends_on_a_rows_place_is_not_held_against_the_gpu():
    def other_order(out):
        tail = out[20:]
        tail.copy_(torch.where(tail == tail.round(), tail, tail * (1 + 2**-22)))

    rig = Rig(Faulty(other_order)).run()
    assert not rig.load.shifted
    assert (rig.at_start, rig.mismatches) == (None, [])


def test_a_slight_error_that_does_not_repeat_is_not_taken_for_rounding():
    for unlucky in range(9):
        calls = iter(range(1000))
        device = Faulty(
            lambda out, calls=calls, n=unlucky: next(calls) == n and out[0, :1].mul_(1 + 2**-22)
        )
        assert Rig(device).load.shifted


def test_the_digest_follows_the_seed():
    digests = [Rig(Faulty(), seed=seed).run(0).digests for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_a_slow_gpu_gets_shorter_products():
    load = Rig(Faulty(tflops=10)).load
    assert load.product_s <= 0.2
    assert load.facts.shape.k == 16384


def test_allocation_backs_off_and_says_what_it_got(monkeypatch):
    device, empty = Faulty(), torch.empty

    def scarce(words, **options):
        if words * 8 * device.scale**2 > 40 * GIB:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(words, **options)

    monkeypatch.setattr(torch, "empty", scarce)
    assert 32 * GIB < allocate(device, 72 * GIB)[1] <= 40 * GIB


@pytest.mark.parametrize("precision", PRECISIONS)
def test_this_torch_accepts_the_cuda_calls(precision):
    # The CPU has no kernel from 16 bits to FP32, so there only the arguments are checked.
    with torch.device("meta" if dtypes(precision)[0].itemsize == 2 else "cpu"):
        a, b = (torch.ones(rows, 256).to(dtypes(precision)[0]) for rows in (128, 384))
        out = torch.empty(128, 384, dtype=dtypes(precision)[1])
        CudaDevice.multiply(SimpleNamespace(_one=torch.ones(())), precision, a, b, out)
    assert out.shape == (128, 384)
    assert out.is_meta or (out == 256).all()


@pytest.mark.parametrize(
    ("text", "before_load", "under_load"),
    [
        ("cudaGetDeviceCount(). Error 802: system not yet initialized", "FabricNotReady", None),
        (
            "The NVIDIA driver on your system is too old",
            "WrongTorchBuild",
            None,
        ),
        ("CUDA error: no kernel image is available for execution", "WrongTorchBuild", None),
        ("Found no NVIDIA driver on your system.", "NoDriver", None),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "NotEnoughMemory", None),
        ("CUDA error: uncorrectable ECC error encountered", "CudaFault", None),
        ("Invalid access of peer GPU memory over nvlink or a hardware error", "CudaFault", None),
        ("CUDA error: operation not supported on global/shared address space", "CudaFault", None),
        ("CUDA error: unknown error", "CudaUnavailable", "CudaFault"),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling", "CudaUnavailable", "CudaFault"),
    ],
)
def test_cuda_errors_are_told_apart(text, before_load, under_load):
    assert classify(text, under_load=False) is Code(before_load)
    assert classify(text, under_load=True) is Code(under_load or before_load)


def test_a_bug_of_ours_is_not_a_cuda_fault():
    assert classify("Expected all tensors to be on the same device, cuda:0 and cpu", True) is None


def test_this_torch_can_be_kept_from_asking_nvml_about_every_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", 1)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", pytest.fail)
    assert torch.cuda.device_count() == 1
