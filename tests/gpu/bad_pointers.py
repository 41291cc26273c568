"""Bad pointers on a real GPU. test_bad_pointers.py runs and records them, and test_fixtures.py replays them."""

from harness import words_of

BAD_POINTERS = {
    "double-free": ("invalid-pointer", "64.0 MiB of GPU memory that had already been freed"),
    "interior": ("invalid-pointer", "4 bytes into 64.0 MiB"),
    "overrun": ("invalid-pointer", f"its destination has only {64 << 20}"),
    "host-read": ("invalid-pointer", "the CPU used a pointer to GPU memory"),
    "reset": ("invalid-pointer", "freed with its context"),
    "kernel-after-free": ("kernel-fault", "it was freed at main"),
    "kernel-past-end": ("kernel-fault", "just past the end of an allocation"),
}


def check_bad_pointer(name, report):
    cause, says = BAD_POINTERS[name]
    assert report.ids == [cause], report.findings
    assert says in words_of(report.cause)
    assert "was made at main" in words_of(report.cause)
