"""Running commands under mpirun, on this machine alone. As a program, it is one rank that plays
random scenarios through the MPI library:

python3 -m tests.support.ranks DEVICE FOLDER BUDGET SEED...
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from spillway import Context
from tests.support import c_api
from tests.support.command import HANG_SECONDS, PIPES, Device
from tests.support.paths import BUILD
from tests.support.random_chains import random_chain, random_extent_chain
from tests.support.scenarios import Launch, Player, expectations

MPI_LIBRARY = BUILD / "lib" / "libspillway_mpi.so"
HAS_MPI = MPI_LIBRARY.exists() and shutil.which("mpirun")

MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Shared memory and loopback only. Containers forbid reading another process's memory.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    # mpirun otherwise gives the ranks of a failed job a second or two that they do not need.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    # The same for MPICH, whose transport is UCX.
    "UCX_TLS": "self,posix",
    # Every process would load every OpenCL driver to draw a map of the machine.
    "HWLOC_COMPONENTS": "-opencl,-gl",
}


def start(command, groups, launcher="mpirun"):
    """Starts a job in the folder and environment of a `Command`. Each group is a number of ranks
    and their words. Without a launcher, the only group's program runs by itself."""
    if launcher == "mpirun" and not HAS_MPI:
        pytest.skip("no MPI")
    words = [word for count, program in groups for word in (":", "-n", count, *program)]
    words = [launcher, *words[1:]] if launcher else groups[0][1]
    environment = {**command.environment, **MPI_SETTINGS}
    # OpenMPI leaks from plug-ins that it has unloaded, which no suppression can name.
    environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
    options = {"cwd": command.folder, "env": environment, **PIPES}
    return subprocess.Popen(list(map(str, words)), text=True, errors="replace", **options)


def finish(process, status=0):
    """Waits for the job, which must end with `status` unless that is None."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=HANG_SECONDS)
        finally:
            # mpirun ends its ranks, which it could not do if it were killed.
            process.terminate()
    assert status in (None, process.returncode), stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(command, groups, status=0, launcher="mpirun"):
    return finish(start(command, groups, launcher), status)


def scenarios_of(seed):
    reductions = "reduce(+) sums, reduce(min) least, reduce(max) most"
    for scenario in (random_chain(seed), random_extent_chain(seed)):
        for action in scenario.actions:
            if isinstance(action, Launch) and action.access:
                action.access = action.access.replace("write sums[*]", reductions)
        yield scenario


def play(device_id, folder, budget, *seeds):
    device = Device(device_id)
    mpi, job = ctypes.CDLL(str(MPI_LIBRARY), ctypes.RTLD_GLOBAL), ctypes.c_void_p()
    own_folder = Path(folder) / str(os.getpid())
    own_folder.mkdir()
    scenarios = [each for seed in seeds for each in scenarios_of(int(seed))]
    with Context(device_id, memory=int(budget) or None) as context:
        # MPI may be called only from the thread that started it, which must be the context's.
        assert c_api.on_worker(context, mpi.spw_mpi_create, None, ctypes.byref(job)) == 0
        assert c_api.on_worker(context, mpi.spw_mpi_attach, job, context) == 0
        try:
            Player(context, device, own_folder).check(expectations(device, scenarios))
        finally:
            c_api.on_worker(context, mpi.spw_mpi_detach, job)
        c_api.on_worker(context, mpi.spw_mpi_destroy, job)
    print("played")


if __name__ == "__main__":
    play(*sys.argv[1:])
