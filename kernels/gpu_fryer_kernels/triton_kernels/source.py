"""The kernels. No program reads what another writes, so none can have a race."""

import triton
import triton.language as tl


@triton.jit
def _pattern(place: tl.tensor, key: tl.tensor) -> tl.tensor:
    """Each step can be undone, so no two places hold the same word."""
    mixed = (place + key) * 0x2545F4914F6CDD1D
    return mixed ^ ((mixed >> 32) & 0xFFFFFFFF)


@triton.jit
def march(
    words: tl.tensor,
    log: tl.tensor,
    lines: tl.tensor,
    start: tl.tensor,
    step: tl.tensor,
    key: tl.tensor,
    inverted: tl.tensor,
    READS: tl.constexpr,
    WRITES: tl.constexpr,
    SCATTERED: tl.constexpr,
    LINES: tl.constexpr,
    LINE_WORDS: tl.constexpr,
) -> None:
    """Compare each word with its pattern, and write the complement of that.

    The nth line that is visited is `start + n * step`. `inverted` is 0 or -1. The log has the
    fields of the march check's `_Log`.
    """
    number = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)
    line = start + number * step
    if SCATTERED:
        line = line % lines
    place = line[:, None] * LINE_WORDS + tl.arange(0, LINE_WORDS)[None, :]
    inside = tl.broadcast_to((number < lines)[:, None], (LINES, LINE_WORDS))
    expected = _pattern(place, key) ^ inverted
    if READS:
        actual = tl.load(words + place, mask=inside)
        flipped = tl.where(inside, actual ^ expected, 0)
        if tl.max((flipped != 0).to(tl.int32)) > 0:
            wrong = flipped != 0
            first = tl.min(tl.where(wrong, place, lines * LINE_WORDS))
            its_bits = tl.sum(tl.where(place == first, flipped, 0))
            tl.atomic_min(log + 1, first)
            tl.atomic_max(log + 2, tl.max(tl.where(wrong, place, 0)))
            tl.atomic_min(log + 3, tl.min(tl.where(wrong, flipped, its_bits)))
            tl.atomic_max(log + 4, tl.max(tl.where(wrong, flipped, its_bits)))
            if tl.atomic_add(log, tl.sum(wrong.to(tl.int64))) == 0:
                tl.store(log + 5, first)
                tl.store(log + 6, _pattern(first, key) ^ inverted)
                tl.store(log + 7, its_bits)
    if WRITES:  # after the maximum, for which all the program's threads have done their reads
        tl.store(words + place, ~expected, mask=inside)


@triton.jit
def _sm_id() -> tl.tensor:
    return tl.inline_asm_elementwise(
        "mov.u32 $0, %smid;", "=r", [], dtype=tl.int32, is_pure=False, pack=1
    ).to(tl.int64)


@triton.jit
def units(
    values: tl.tensor,
    digests: tl.tensor,
    counters: tl.tensor,
    first: tl.tensor,
    ON_GPU: tl.constexpr,
    SIDE: tl.constexpr,
    STEPS: tl.constexpr,
    ATOMIC_SLOTS: tl.constexpr,
) -> None:
    """Every program does the same work on each unit. Each step has a new tile of values in (-1, 1).

    A row of `digests` has the SM at the start, a digest for each unit, and the SM at the end. The
    atomic unit's result is the program's row of `counters`.
    """
    program = first + tl.program_id(0).to(tl.int64)
    row = digests + program * 9
    tl.store(row, _sm_id() if ON_GPU else program)
    place = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    slots = counters + program * ATOMIC_SLOTS + (place & (ATOMIC_SLOTS - 1))
    tl.atomic_add(slots, tl.load(values + place).to(tl.int32, bitcast=True), sem="relaxed")
    for unit in tl.static_range(7):
        digest = place
        for step in range(STEPS):
            x = tl.load(values + step * SIDE * SIDE + place)
            bits = x.to(tl.int32, bitcast=True)
            if unit == 0:
                result = (bits * bits) ^ (bits >> (place & 15))
            elif unit == 1:
                result = tl.fma(x, x, x) * (x - 0.3)
            elif unit == 2:
                wide = x.to(tl.float64) * 0.7
                long = tl.fma(wide, wide, wide).to(tl.int64, bitcast=True)
                result = (long ^ (long >> 32)).to(tl.int32)
            elif unit == 3:
                result = tl.exp2(x * 9).to(tl.int32, bitcast=True)
                result ^= tl.rsqrt(x + 1.5).to(tl.int32, bitcast=True)
            elif unit == 4:
                result = tl.trans(bits) - 3 * bits  # the two have to meet in shared memory
            elif unit == 5:
                result = tl.cumsum(x, axis=1)
            else:
                half = x.to(tl.float16)
                result = tl.dot(half, tl.trans(half))
            # An odd factor keeps every earlier difference.
            digest = digest * 0x2545F491 + result.to(tl.int32, bitcast=True)
        tl.store(row + 1 + unit, tl.sum(digest.to(tl.int64) * (place + 1)))
    tl.store(row + 8, _sm_id() if ON_GPU else program)
