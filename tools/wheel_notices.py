"""Copies the licence notices of other people's code into an unpacked wheel.

It fails if the wheel bundles a library that has no notice. Shared libraries are those that
auditwheel has copied in, and static ones are read from the linker's maps."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

# For each part: the libraries that belong to it, the conda package that has its notices, and a
# pattern for those within the package. Every part is in the wheel: the compiler and the C library
# add their start-up code to each file, and the OpenCL headers give the loader shim its interface.
PARTS = {
    "gcc": ({"gcc"}, "gcc_impl_linux-64", "share/licenses/gcc/*"),
    "glibc": (
        {"c_nonshared", "pthread_nonshared"},
        "sysroot_linux-64",
        "*/sysroot/usr/share/licenses/glibc/*",
    ),
    "hdf5": ({"hdf5"}, "hdf5-static", "info/licenses/*"),
    "jansson": ({"jansson"}, "jansson", "info/licenses/*"),
    "libaec": ({"aec", "sz"}, "libaec", "info/licenses/*"),
    "opencl-headers": (set[str](), "opencl-headers", "info/licenses/*"),
    "zlib": ({"z"}, "zlib", "info/licenses/*"),
}


def bundled_libraries(wheel: Path, build: Path) -> set[str]:
    """Their names as `-l` takes them. auditwheel adds a hash to each file's name."""
    maps = list(build.rglob("*.map"))
    members = r"^(?:\S.*/)?lib([^/\s]+)\.a\("
    static = {name for path in maps for name in re.findall(members, path.read_text(), re.MULTILINE)}
    if "spillway_base" not in static:
        sys.exit(f"wheel_notices: {build} has no link maps that name static libraries")
    copies = (path.name for path in wheel.glob("*.libs/*"))
    shared = {re.sub(r"^lib|(-[0-9a-f]{8})?\.so.*", "", name) for name in copies}
    return static - {"spillway_base"} | shared


def add_notices(wheel: Path, build: Path, toolchain: Path) -> None:
    covered = {name for libraries, _, _ in PARTS.values() for name in libraries}
    if unknown := sorted(bundled_libraries(wheel, build) - covered):
        sys.exit(f"wheel_notices: these have no notice in PARTS: {', '.join(unknown)}")
    # Conda leaves a package's notices in its cache, where the environment's records lead.
    records = (json.loads(path.read_text()) for path in toolchain.glob("conda-meta/*.json"))
    installed = {record["name"]: record for record in records}
    (metadata,) = wheel.glob("*.dist-info")
    for part, (_, package, pattern) in PARTS.items():
        record = installed[package]
        notices = list(Path(record["extracted_package_dir"]).glob(pattern))
        if not notices:
            sys.exit(
                f"wheel_notices: conda's cache has no notice of {part}; "
                f"if the cache was cleaned, remove {toolchain}"
            )
        folder = metadata / "licenses" / "bundled" / f"{part}-{record['version']}"
        folder.mkdir(parents=True)
        for notice in notices:
            shutil.copyfile(notice, folder / notice.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="the unpacked wheel")
    parser.add_argument("build", type=Path, help="the folder in which it was built")
    parser.add_argument("toolchain", type=Path, help="the conda environment that built it")
    add_notices(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
