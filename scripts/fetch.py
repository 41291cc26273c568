"""Unpack the parts named on the command line, as scripts/parts.ini defines them, into .deps."""

import asyncio
import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
from rattler.package_streaming import download_and_extract

ROOT = Path(__file__).resolve().parent.parent
DEPS = ROOT / ".deps"


async def fetch_conda(specs: list[str], target: Path) -> None:
    """Unpack each package without its dependencies."""
    gateway = rattler.Gateway(cache_dir=DEPS / "cache")
    for spec in specs:
        found = await gateway.query(["conda-forge"], ["linux-64", "noarch"], [spec], recursive=False)
        records = [record for subdir in found for record in subdir]
        if not records:
            sys.exit(f"fetch: conda-forge has no {spec}")
        newest = max(records, key=lambda record: (record.version, record.build_number))
        await download_and_extract(rattler.Client(), newest.url, target, newest.sha256)


def fetch_wheels(requirements: list[str], target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--no-cache-dir"]
    subprocess.run([*pip, "--root-user-action=ignore", "--target", target, *requirements], check=True)


def keep_only(patterns: list[str], target: Path) -> None:
    wanted = {path for pattern in patterns for path in target.glob(pattern)}
    for path in list(target.rglob("*")):
        if path not in wanted and (path.is_symlink() or path.is_file()):
            path.unlink()


def fetch(name: str, part: configparser.SectionProxy) -> None:
    """Fetch one part. Its folder appears only once it is whole, so an interrupted run can be repeated."""
    target, partial = DEPS / name, DEPS / f"{name}.partial"
    recipe = repr(sorted(part.items()))
    stamp = target / ".recipe"
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print(f"fetching {name}", flush=True)
    for stale in (target, partial):
        shutil.rmtree(stale, ignore_errors=True)
    if "conda" in part:
        asyncio.run(fetch_conda([spec.strip() for spec in part["conda"].split(",")], partial))
    if "pypi" in part:
        fetch_wheels(part["pypi"].split(), partial)
    if "keep" in part:
        keep_only(part["keep"].split(), partial)
    (partial / stamp.name).write_text(recipe)
    partial.rename(target)


def main() -> None:
    parts = configparser.ConfigParser()
    parts.read(ROOT / "scripts" / "parts.ini")
    for name in sys.argv[1:]:
        if name not in parts:
            sys.exit(f"fetch: scripts/parts.ini has no part named {name}")
        fetch(name, parts[name])

    # rattler's threads can still be running, and crash an interpreter that shuts down under them.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
