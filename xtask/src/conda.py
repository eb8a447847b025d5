"""usage: conda.py FOLDER PACKAGE...: installs packages from conda-forge."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, packages: list[str]) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=host)
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
# rattler's threads can abort an interpreter that is shutting down.
os._exit(0)
