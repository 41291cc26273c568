"""Real frameworks short of memory. test_shortages.py runs and records them, and test_fixtures.py replays them."""

from dataclasses import dataclass

from harness import words_of


@dataclass
class Shortage:
    name: str
    says: str
    cause: str = "vram-exhausted"
    module: str = "torch"

    def check(self, report):
        assert (report.ids, self.says in words_of(report.cause)) == ([self.cause], True), report.findings
        [shortage] = [process["memory"]["shortage"] for process in report.json["processes"] if process["cause"]]
        assert "context" in {part["kind"] for part in shortage["parts"]}
        assert shortage["parts"][-1]["bytes"] > -0.02 * shortage["total"]


SHORTAGES = [
    Shortage("growth", "grew steadily"),
    Shortage("one_line", "grew steadily"),
    Shortage("deep", "the GPU's memory has run out"),
    Shortage("unrolled", "or one pass has that many layers"),
    Shortage("optimizer", "the optimizer's state does not fit"),
    Shortage("fragments", "fragmented"),
    Shortage("fraction", "set_per_process_memory_fraction", "framework-memory-limit"),
    Shortage("jax_first", "too little for PyTorch", module="jax"),
    Shortage("jax_beside", "in another process of this run", module="jax"),
    Shortage("workers", "keep the workers off the GPU"),
]
STRANGER = Shortage("stranger", "not of this run, started after this one")
