"""usage: conda.py FOLDER PLATFORM PACKAGE...: installs packages from conda-forge.

PLATFORM is `own`, or `arm64` for the guest."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, platform: str, packages: list[str]) -> None:
    target = rattler.Platform.current() if platform == "own" else rattler.Platform("linux-aarch64")
    host = [it.into_generic() for it in rattler.VirtualPackage.detect()]
    if platform != "own":
        host = [it for it in host if it.name.normalized != "__archspec"]
    platforms = [target, rattler.Platform("noarch")]
    records = await rattler.solve(["conda-forge"], packages, platforms=platforms, virtual_packages=host)
    await rattler.install(records, folder, platform=target, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2], sys.argv[3:]))
# rattler's threads can abort an interpreter that is shutting down.
os._exit(0)
