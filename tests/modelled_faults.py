"""Modelled faults. A memory cell's acts after every store that Triton's interpreter makes."""

import itertools
from contextlib import contextmanager
from unittest import mock

import torch


def stuck(words, chance):
    place, mask, value = chance.randrange(len(words)), _bit(chance), chance.getrandbits(1)
    return lambda written: words.put(place, words[place] & ~mask | mask * value)


def paired(words, chance):
    """Two cells of one row and one bit position flip together, once. Their sum may not change."""
    place, mask, left = (
        chance.randrange(len(words) // 16) * 16,
        _bit(chance),
        [chance.randint(1, 7)],
    )

    def act(written):
        left[0] -= written(place)
        if written(place) and not left[0]:
            words[[place, place + chance.randint(1, 15)]] ^= mask

    return act


def aliased(words, chance):
    """Two addresses reach one cell."""
    one, other = chance.sample(range(len(words)), 2)

    def act(written):
        if written(one) or written(other):
            words[[one, other]] = words[one if written(one) else other]

    return act


def coupled(words, chance):
    """When one cell changes to a certain value, it sets a cell of another word."""
    (source, victim), (mask, its_mask) = (
        chance.sample(range(len(words)), 2),
        (_bit(chance), _bit(chance)),
    )
    trigger, value, before = (
        chance.getrandbits(1),
        chance.getrandbits(1),
        [bool(words[source] & mask)],
    )

    def act(written):
        if before[0] != (now := bool(words[source] & mask)) == trigger:
            words[victim] = words[victim] & ~its_mask | its_mask * value
        before[0] = now

    return act


def _bit(chance):
    return (1 << chance.randrange(64) ^ 2**63) - 2**63


@contextmanager
def faulty(context, fault, chance):
    context.kernels()
    from triton.runtime.interpreter import interpreter_builder as builder

    words = context.arena.view(torch.int64).numpy()
    act, store = fault(words, chance), builder.create_masked_store

    def faulty_store(pointers, value, mask, *more):
        store(pointers, value, mask, *more)
        stored = pointers.data[mask.data]
        act(lambda place: bool((stored == words.ctypes.data + 8 * place).any()))

    with mock.patch.object(builder, "create_masked_store", faulty_store):
        yield


def flip_in_an_operator(context, number, where):
    """One bit of the output with this number, in the next training check."""
    outputs = itertools.count()

    def flip(check, output):
        if next(outputs) == number:
            element = output.detach()[tuple(where % size for size in output.shape)]
            element.unsqueeze(0).view(torch.uint8)[where % output.itemsize] ^= 1 << where // 8 % 8

    context.injector.corrupt_some = flip
