"""Our own GPU kernels. A GPU runs them as cubins, and simulation in Triton's interpreter.

Triton's own launcher needs a C compiler, which nodes lack.
"""
