"""Assertions and lines inside kernels. test_live.py runs them, and test_kernel_faults.py replays them."""

from gpu.scenarios import EXACT, fault, program, python

MEANINGS = {
    "label": "a label is outside",
    "position": "outside its embedding table",
    "sigmoid": "a sigmoid is missing",
    "sampling": "hold NaN",
    "subscript": "tensor[indices]",
}
SITES = {"CUDATRACE_LAUNCH_SITES": "1"}

FAULTS = [
    *[
        fault(
            f"asserts-{name}",
            python("assertions.py", name),
            (says,),
            710,
            env=SITES,
            line=name,
            exact=True,
            module="torch",
        )
        for name, says in MEANINGS.items()
    ],
    fault("inside-triton", python("faults.py", "triton"), ("triton_kernel.py:13",), 700, env=EXACT, module="triton"),
    fault("inside-recursion", program("misuse", "recursion"), ("overflowed its stack",), 700, env=EXACT),
]
