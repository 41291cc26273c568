"""The scenarios that need a GPU. test_live.py runs and records them, and test_fixtures.py replays their traces."""

from dataclasses import dataclass, field

from harness import PROGRAMS, SOURCES, words_of

RIGHT_SUM = "sum = 32896"


@dataclass
class Scenario:
    name: str
    command: list
    cause: str | None = None  # None means healthy
    says: tuple = ()
    code: int | None = None  # of the first failure
    confidence: str = "certain"
    env: dict = field(default_factory=dict)
    setup: str = ""  # shell commands, run first in a private mount namespace
    wrapper: tuple = ()  # what the command is started through
    module: str | None = None  # a Python module that it needs
    prints: str = ""
    fixed: dict | None = None  # the fields that differ once the fix is applied; by default its environment is

    def check(self, report):
        if self.cause is None:
            assert (report.verdict, report.status, report.ids) == ("healthy", 0, []), report.findings
            assert report.first_failure is None
            return
        assert (report.cause["id"], report.cause["confidence"]) == (self.cause, self.confidence), report.findings
        assert report.ids == [self.cause]
        for words in self.says:
            assert words in words_of(report.cause)
        if self.code:
            assert report.first_failure["code"] == self.code


def program(name, *arguments):
    return [PROGRAMS / name, *arguments]


def python(script, *arguments):
    return ["python3", SOURCES / script, *arguments]


def private_dev(*commands):
    """A /dev of the namespace's own, with the real nodes under /dev/real."""
    start = 'd=$(mktemp -d); mount -t tmpfs tmpfs "$d"; mkdir "$d/real"; mount --rbind /dev "$d/real"'
    basics = 'cp -a /dev/null /dev/zero /dev/urandom "$d"; mount --move "$d" /dev; chmod 755 /dev'
    return "; ".join([start, basics, *commands])


ALL_NODES = "cp -a /dev/real/nvidia* /dev"
AS_USER = ("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups")
NATIVE = {"command": program("sum")}
PTX = "ptx-newer-than-driver"
MASK = "visible-devices-mask"


def mask(name, value, says, code=100):
    return Scenario(f"mask-{name}", program("sum"), MASK, (says,), code, env={"CUDA_VISIBLE_DEVICES": value})


SCENARIOS = [
    Scenario("healthy-sum", program("sum"), prints=RIGHT_SUM),
    Scenario("healthy-static-cuda11", program("sum-static11"), prints=RIGHT_SUM),
    Scenario("healthy-mask", program("sum"), env={"CUDA_VISIBLE_DEVICES": "0, 1"}, prints=RIGHT_SUM),
    Scenario("healthy-pytorch", python("train.py"), module="torch", prints="loss = "),
    Scenario("ptx", program("sum-ptx"), PTX, ("sum-ptx has no machine code", "PTX 9.2", "595"), 222, fixed=NATIVE),
    Scenario("ptx-unchecked", program("sum-ptx", "--no-checks"), PTX, (), 222, prints="sum = 0", fixed=NATIVE),
    Scenario("ptx-shared-cuda12", program("sum-ptx-shared12"), PTX, ("PTX 9.2",), 222, prints="sum = 0", fixed=NATIVE),
    Scenario("ptx-shared-cuda11", program("sum-ptx-shared11"), PTX, ("PTX 9.2",), 222, prints="sum = 0", fixed=NATIVE),
    *[
        Scenario(
            f"ptx-static-cuda11-{loading.lower()}",
            program("sum-ptx-static11"),
            PTX,
            ("PTX 9.2", "static CUDA 11.8"),
            confidence="likely",
            env={"CUDA_MODULE_LOADING": loading},
            prints="sum = 0",
            fixed={"command": program("sum-static11")},
        )
        for loading in ("LAZY", "EAGER")
    ],
    Scenario(
        "arch-gpu-too-new", program("sum-sm75"), "gpu-arch-not-in-binary", ("sm_75", "too new"), 209, fixed=NATIVE
    ),
    Scenario(
        "arch-gpu-too-old", program("sum-sm121"), "gpu-arch-not-in-binary", ("sm_121", "too old"), 209, fixed=NATIVE
    ),
    Scenario("asan", program("sum-asan"), "asan-shadow-gap", ("libasan",), 2, env={"ASAN_OPTIONS": "detect_leaks=0"}),
    Scenario(
        "asan-static",
        program("sum-static-asan"),
        "asan-shadow-gap",
        ("statically",),
        2,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    ),
    Scenario(
        "address-space",
        program("sum"),
        "address-space-limit",
        ("ulimit -v 4000000",),
        2,
        wrapper=("prlimit", "--as=4096000000"),
        fixed={"wrapper": ()},
    ),
    mask("empty", "", "an empty value"),
    mask("negative", "-1", "hides every GPU"),
    mask("out-of-range", "7", "out of range"),
    mask("all", "all", "neither an index nor a UUID"),
    mask("quoted", '"0"', "quotes"),
    mask("bad-first", "1,0", "its first entry"),
    mask("unknown-uuid", "GPU-00000000-1111-2222-3333-444444444444", "UUID of no GPU"),
    mask("repeated", "0,0", "twice", 101),
    *[
        Scenario(
            name,
            program("sum"),
            "container-gpu-not-injected",
            ("--gpus all",),
            100,
            env={"container": "docker"},
            setup=private_dev(*commands),
            wrapper=AS_USER,
            fixed={"setup": private_dev(ALL_NODES)},
        )
        for name, commands in [("no-nodes", []), ("no-gpu-node", [ALL_NODES, "rm /dev/nvidia[0-9]*"])]
    ],
    Scenario(
        "node-permissions",
        program("sum"),
        "device-node-permissions",
        ("mode 0660", "--group-add 44"),
        100,
        env={"container": "docker"},
        setup=private_dev(ALL_NODES, "chown 0:44 /dev/nvidia*", "chmod 660 /dev/nvidia*"),
        wrapper=AS_USER,
        fixed={"wrapper": (*AS_USER[:-1], "--groups=44")},
    ),
    Scenario(
        "stub",
        program("sum"),
        "stub-driver",
        ("the real driver is",),
        34,
        setup='mkdir -p /tmp/stubs; mount -t tmpfs tmpfs /tmp/stubs; cp "$PROGRAMS/stub.so" /tmp/stubs/libcuda.so.1',
        env={"LD_LIBRARY_PATH": "/tmp/stubs"},
    ),
    Scenario(
        "unexplained",
        program("misuse", "handle"),
        "unexplained-failure",
        ("0x1234",),
        1,
        fixed={"command": program("misuse", "handle", "fixed")},
    ),
]

WORKLOADS = {
    **dict.fromkeys(["torch-eager", "torch-compiled", "torch-graphs", "torch-profiler", "torch-nccl"], "torch"),
    **dict.fromkeys(["torch-workers", "torch-cudnn-benchmark", "torch-allocator-retry"], "torch"),
    **{"jax": "jax", "cupy": "cupy", "triton": "triton", "cuda-bindings": "cuda.bindings"},
}
SCENARIOS += [
    Scenario(f"healthy-{name}", python("workloads.py", name), module=module, prints="result")
    for name, module in WORKLOADS.items()
]
