"""Compiling the kernels, which needs no GPU, no driver and no C compiler.

With no argument it stores the cubins of every architecture in the package, as for an image. A
worker passes one architecture and its own PID, and reads the cubins from stdout.
"""

import os
import re
import sys
import tempfile

import msgspec

from gpu_fryer.processes.channel import die_with_parent
from gpu_fryer_kernels.triton_kernels.catalog import ARCHITECTURES, VARIANTS, Variant
from gpu_fryer_kernels.triton_kernels.cubins import HERE, Cubin, file_name


def _compile(variant: Variant, architecture: int) -> Cubin:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from gpu_fryer_kernels.triton_kernels import source

    function = getattr(source, variant.function)
    names = function.arg_names
    types = {
        n: "constexpr" if n in variant.constants else variant.pointers.get(n, "i64") for n in names
    }
    aligned = {(names.index(name),): [["tt.divisibility", 16]] for name in variant.pointers}
    built = triton.compile(
        ASTSource(function, types, variant.constants, aligned),
        target=GPUTarget("cuda", architecture, 32),
    )
    facts = built.metadata
    assert not (facts.global_scratch_size or facts.profile_scratch_size) and facts.num_ctas == 1
    parameters = re.findall(
        r"\.param \.u(\d+) ", built.asm["ptx"].partition(".entry")[2].partition(")")[0]
    )
    assert set(parameters) == {"64"}, parameters
    return Cubin(
        built.asm["cubin"], facts.name, 32 * facts.num_warps, facts.shared, len(parameters)
    )


def _bundle(architecture: int) -> bytes:
    return msgspec.msgpack.encode({n: _compile(v, architecture) for n, v in VARIANTS.items()})


def main(arguments: list[str]) -> None:
    os.environ.pop("TRITON_INTERPRET", None)
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        if arguments:
            die_with_parent(int(arguments[1]))
            sys.stdout.buffer.write(_bundle(int(arguments[0])))
        for architecture in () if arguments else ARCHITECTURES:
            (HERE / file_name(architecture)).write_bytes(_bundle(architecture))


if __name__ == "__main__":
    main(sys.argv[1:])
