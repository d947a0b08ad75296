"""Makes the GPU run generated kernels, and collects the source that the emulator compiles."""

from pathlib import Path

from harness import db
from harness.cluster import as_owner

GENERATED: db.Settings = {"split_exec.device_share": 1, "split_exec.device_kernel": "generated"}


class KeptSources:
    """The emulator keeps each source once this folder exists in the server's data directory."""

    def __init__(self, data: Path) -> None:
        self.folder = data / "split_exec_emulator.kernels"
        as_owner("mkdir", "-p", self.folder)

    def take(self) -> list[str]:
        """The sources compiled since the last call, in order."""
        paths = sorted(self.folder.iterdir(), key=lambda path: int(path.stem))
        sources = [path.read_text() for path in paths]
        for path in paths:
            path.unlink()
        return sources
