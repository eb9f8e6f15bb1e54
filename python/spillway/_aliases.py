"""Whether two of the caller's arrays are the same, or share some of their storage."""

import contextlib
import dataclasses
import os
import posixpath
import sys
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_OVERLAP_WORK = 100_000

# A place, such as memory or a file, and where the bytes that an array spans begin and end there.
Extent = tuple[Hashable, int, int]


def package_of(source: object) -> str:
    return type(source).__module__.partition(".")[0]


def h5py_object(source: object) -> Any:
    """h5py's astype and fields give wrappers of a dataset."""
    return getattr(source, "_dset", source)


def outermost(values: NDArray[Any]) -> NDArray[Any]:
    """The chain of bases may pass through other objects, as that of a sliding window does."""
    base: object = values
    while base is not None:
        values = base if isinstance(base, np.ndarray) else values
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return values


def _file_place(file: str | Path | int) -> Hashable:
    """Takes a path or a descriptor."""
    with contextlib.suppress(OSError):
        facts = os.stat(file)  # noqa: PTH116
        return facts.st_dev, facts.st_ino
    return str(file)


def loaded_file(path: bytes) -> Hashable:
    """The file behind a path that the library has just loaded, which may be FILE:/DATASET."""
    while b":" in path and not os.path.isfile(path):  # noqa: PTH113
        path = path.rpartition(b":")[0]
    return _file_place(os.fsdecode(path))


def _zarr_place(source: Any) -> Hashable:
    store = getattr(source, "chunk_store", source.store)
    match type(store).__name__:
        case "LocalStore":
            return Path(store.root, source.path).resolve()
        case "DirectoryStore":
            return Path(store.path, source.path).resolve()
        case "FsspecStore" if "local" in store.fs.protocol:
            return Path(store.path, source.path).resolve()
        case "FsspecStore":
            return id(store.fs), store.path, source.path
    # A read-only handle has a store of its own, over the same dictionary.
    return id(getattr(store, "_store_dict", store)), source.path


def _tiff_files(source: Any) -> list[Extent]:
    """The whole file counts, wherever the images lie in it."""
    store = source.store
    if package_of(store) != "tifffile":
        return []
    if type(store).__name__ == "ZarrFileSequenceStore":
        paths = set(store._lookup.values())
    else:
        paths = {series.keyframe.parent.filehandle.path for series in store._data}
    return [(_file_place(path), 0, sys.maxsize) for path in paths]


def _dataset_names(dataset: Any) -> list[tuple[tuple[Hashable, str], int, int]]:
    """A virtual dataset knows its sources only by their names. libhdf5 looks for their files beside
    its own, and in the working folder."""
    file, creation = dataset.file, dataset.id.get_create_plist()
    # The file's name may be relative to a folder that the program has left.
    own = _file_place(file.id.get_vfd_handle() if file.driver == "sec2" else file.filename)
    # A name may pass from one dataset to another, so a dataset's extent under its name is one
    # point, chosen by its id. A source is known only by its name, so its extent covers every point.
    point = hash(dataset.id) % sys.maxsize
    extents = {((own, dataset.name), point, point + 1)}
    for mapping in range(creation.get_virtual_count() if dataset.is_virtual else 0):
        given = creation.get_virtual_filename(mapping)
        paths = Path(file.filename).parent / given, given
        name = posixpath.join("/", creation.get_virtual_dsetname(mapping))
        places = [own] if given == "." else map(_file_place, paths)
        extents |= {((place, name), 0, sys.maxsize) for place in places}
    return list(extents)


@dataclasses.dataclass(frozen=True)
class Storage:
    """Where an object other than an ndarray keeps its values. `view` tells apart the objects that
    show one place in different ways. `behind` has the further extents that it reads or writes, and
    `files` the HDF5 files that those lie in."""

    place: Hashable
    view: Hashable
    behind: tuple[Extent, ...] = dataclasses.field(compare=False)
    files: frozenset[Hashable] = dataclasses.field(compare=False)


Located = NDArray[Any] | Storage


def locate(source: Any) -> Located:
    """Two handles of one HDF5 dataset or Zarr array get equal answers, and different arrays never
    do. The answer refers to no object of those libraries."""
    if isinstance(source, np.ndarray):
        return source
    is_h5py = package_of(source) == "h5py"
    shown = h5py_object(source) if is_h5py else source
    place: Hashable = id(source)
    behind: Sequence[Extent] = ()
    files: frozenset[Hashable] = frozenset()
    with contextlib.suppress(AttributeError):
        if is_h5py:
            place = "h5py", shown.id.fileno, hash(shown.id)
            behind = names = _dataset_names(shown)
            files = frozenset(file for (file, _), _, _ in names)
        if package_of(source) == "zarr":
            place = "zarr", _zarr_place(source)
            behind = _tiff_files(source)
    # Zarr 2 has views, which may read the same chunks with other filters.
    is_zarr_view = package_of(source) == "zarr" and getattr(source, "is_view", False)
    view = id(source) if is_zarr_view or shown is not source else None
    return Storage(place, view, (*behind,), files)


def identity(array: Located) -> Hashable:
    """Equal only for arrays that have the same values at the same indices, now and later."""
    if isinstance(array, Storage):
        return array
    strides = None if array.flags.c_contiguous else array.strides
    return array.ctypes.data, array.dtype, array.shape, strides


def _addresses(values: NDArray[Any]) -> tuple[int, int]:
    steps = [(n - 1) * stride for n, stride in zip(values.shape, values.strides, strict=True)]
    begin = values.ctypes.data + sum(step for step in steps if step < 0)
    return begin, begin + (sum(map(abs, steps)) + values.itemsize if values.size else 0)


def _file_part(values: NDArray[Any]) -> Extent | None:
    whole = outermost(values)
    if not isinstance(whole, np.memmap) or whole.filename is None:
        return None
    begin, end = (whole.offset + at - whole.ctypes.data for at in _addresses(values))
    return _file_place(whole.filename), begin, end


def files_changed(target: Located) -> frozenset[Hashable]:
    """The files that writing the target changes in place, of the kinds that load by name."""
    if isinstance(target, Storage):
        return target.files
    part = _file_part(target)
    return frozenset([part[0]] if part else [])


def _extents(source: Located) -> list[Extent]:
    if isinstance(source, Storage):
        return [(source.place, 0, 1), *source.behind]
    part = _file_part(source)
    return [("memory", *_addresses(source)), *([part] if part else [])]


def _share_elements(first: Located, second: Located, place: Hashable) -> bool:
    """For arrays whose extents meet. Views such as two columns may still be apart, but this errs
    towards yes where that is too hard to tell."""
    if isinstance(first, Storage) or isinstance(second, Storage):
        return True
    if place != "memory":
        return outermost(first) is not outermost(second)
    try:
        return np.shares_memory(first, second, _MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except RuntimeError:
        return True


def find_overlap(arrays: Sequence[tuple[Located, bool]]) -> tuple[int, int] | None:
    """Takes each array with whether it is written. Gives the positions of two that share storage,
    of which at least one is written."""
    extents = [(*e, at) for at, (source, _) in enumerate(arrays) for e in _extents(source)]
    # The arrays whose extents reach past the latest begin, by place.
    reaching: dict[Hashable, list[tuple[int, int]]] = {}
    for place, begin, end, at in sorted(extents, key=lambda extent: extent[1]):
        reaching[place] = [pair for pair in reaching.get(place, ()) if pair[0] > begin]
        for _, other in reaching[place] if end > begin else ():
            (first, writes_first), (second, writes_second) = arrays[other], arrays[at]
            if (writes_first or writes_second) and _share_elements(first, second, place):
                return min(at, other), max(at, other)
        reaching[place].append((end, at))
    return None
