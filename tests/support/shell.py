"""A user's shell, with Spillway installed."""

import os
import resource
import shutil

import pytest

from tests.support.command import HANG_SECONDS, run_program, sanitized
from tests.support.paths import BUILD, COMMAND, LIBRARY, ROOT


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def install(folder):
    """Installs the build and then moves the tree, so that no recorded path can be right."""
    need("cmake")
    if sanitized():
        pytest.skip("other programs cannot link a sanitized library")
    first, prefix = folder / "first", folder / "moved"
    Shell(folder)(f"cmake --install '{BUILD}' --prefix '{first}'")
    return first.rename(prefix)


def install_as_pip_does(packages):
    """Lays the build out as a wheel does in this folder of packages. Returns the command."""
    native = shutil.copytree(ROOT / "python" / "spillway", packages / "spillway") / "_native"
    shutil.copytree(BUILD / "lib" / "spillway", native / "lib" / "spillway")
    shutil.copy(LIBRARY, native / "lib")
    (native / "bin").mkdir()
    return shutil.copy(COMMAND, native / "bin")


class Shell:
    def __init__(self, folder, prefix=None):
        self.folder = folder
        self.environment = dict(os.environ)
        if prefix:
            (description,) = prefix.rglob("spillway.pc")
            self.libraries = description.parent.parent
            self.environment.update(
                PATH=f"{prefix / 'bin'}:{os.environ['PATH']}",
                PKG_CONFIG_PATH=str(description.parent),
                CMAKE_PREFIX_PATH=str(prefix),
            )

    def __call__(self, script):
        words = ["bash", "-eo", "pipefail", "-c", script]
        return run_program(words, self.environment, self.folder, seconds=5 * HANG_SECONDS).stdout


def limited(**limits):
    """A `preexec_fn` that sets limits as `ulimit` does, the hard ones too."""
    if sanitized() and {"AS", "DATA", "STACK"} & set(limits):
        pytest.skip("the sanitizers need all the address space")

    def set_limits():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return set_limits
