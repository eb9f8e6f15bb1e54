#include "base/formats.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"

enum {
    MOST_SIGNATURES = 6,
    LEAST_CERTAIN_BYTES = 6
};

/* A signature has at least four bytes, since raw elements would often match a shorter one. Where a
 * short signature usually goes on in the same way, the longer form is listed too. */
typedef struct file_signature {
    size_t offset, length;
    const char *bytes;
} file_signature;

#define AT(offset, bytes)                                                                          \
    { (offset), sizeof(bytes) - 1, (bytes) }
#define HDF5 "\x89HDF\r\n\x1a\n"

#define READ_BY_CONVERTING "convert it to .npy, as numpy.save does"
#define WRITE_BY_CONVERTING                                                                        \
    "save the array as .npy, as FILE.h5:/DATASET or as .bin for raw elements, and convert that "   \
    "file"
#define READ_IN_PYTHON(how) "open it in Python with " how ", and give that object to Context.load"
#define WRITE_IN_PYTHON(how)                                                                       \
    "save the array as .npy or as FILE.h5:/DATASET, or make the output in Python with " how        \
    ", and give that object to Array.save"

/* Names such as .dat, .out and .img are left out, because they promise no format. */
static const struct known_format {
    struct {
        file_kind kind;
        const char *title;
        const char *how_to_read, *how_to_write; /* NULL for the advice that suits any format */
    } format;
    const char *extensions; /* with spaces between them */
    file_signature signatures[MOST_SIGNATURES];
} known[] = {
    {{FILE_NPY, .title = "a .npy file"}, "npy", {AT(0, "\x93NUMPY")}},
    {{FILE_RAW, .title = "a raw file"}, "bin raw", {{0}}},
    {{FILE_JSON, .title = "a JSON file"}, "json", {{0}}},
    {{FILE_HTML, .title = "an HTML page"}, "html htm", {{0}}},
    {{FILE_TEXT, .title = "a text file"}, "txt log md jsonl yaml yml", {{0}}},
    {{FILE_OTHER, .title = "a table in text"}, "csv tsv", {{0}}},
    {{FILE_OTHER, .title = "a source file"}, "cl cu cuh c h cc cpp hpp py ipynb sh", {{0}}},
    {{FILE_HDF5, .title = "an HDF5 file"},
     "h5 hdf5 hdf he5 h5ad nxs",
     {AT(0, HDF5), AT(512, HDF5), AT(1024, HDF5), AT(2048, HDF5)}},
    {{FILE_HDF5, .title = "a MATLAB file"}, "mat", {{0}}},
    {{FILE_HDF5, .title = "a netCDF file"}, "nc nc4", {{0}}},
    {{FILE_OTHER, .title = "a MATLAB file older than version 7.3",
      "save it again in MATLAB with -v7.3"},
     "",
     {AT(0, "MATLAB ")}},
    {{FILE_OTHER, .title = "an HDF4 file"}, "h4 hdf4", {AT(0, "\x0e\x03\x13\x01")}},
    {{FILE_OTHER, .title = "a classic netCDF file", "convert it to netCDF-4 with `nccopy -k nc4`"},
     "cdf",
     {AT(0, "CDF\x01"), AT(0, "CDF\x02"), AT(0, "CDF\x05")}},
    {{FILE_OTHER, .title = "a Zarr store", READ_IN_PYTHON("zarr.open"), WRITE_IN_PYTHON("zarr")},
     "zarr",
     {{0}}},
    {{FILE_OTHER, .title = "an N5 store"}, "n5", {{0}}},
    {{FILE_OTHER, .title = "a TIFF image",
      READ_IN_PYTHON("tifffile, as by tifffile.memmap or aszarr"),
      WRITE_IN_PYTHON("tifffile.memmap")},
     "tif tiff btf",
     {AT(0, "II*\0\x08\0\0\0"), AT(0, "MM\0*\0\0\0\x08"), AT(0, "II*\0"), AT(0, "MM\0*"),
      AT(0, "II+\0"), AT(0, "MM\0+")}},
    {{FILE_OTHER, .title = "a FITS file"}, "fits fit fts", {AT(0, "SIMPLE  =")}},
    {{FILE_OTHER, .title = "a NIfTI image"}, "nii", {AT(344, "n+1\0"), AT(4, "n+2\0\r\n")}},
    {{FILE_OTHER, .title = "a DICOM image"}, "dcm", {AT(128, "DICM")}},
    {{FILE_OTHER, .title = "an MRC image"}, "mrc mrcs", {AT(208, "MAP ")}},
    {{FILE_OTHER, .title = "an NRRD image"}, "nrrd nhdr", {AT(0, "NRRD000")}},
    {{FILE_OTHER, .title = "a MetaImage file"}, "mha mhd", {AT(0, "ObjectType")}},
    {{FILE_OTHER, .title = "a VTK file"}, "vtk vti vtu", {AT(0, "# vtk ")}},
    {{FILE_OTHER, .title = "a GRIB file"}, "grib grib2 grb grb2", {AT(0, "GRIB")}},
    {{FILE_OTHER, .title = "a SEG-Y file"}, "sgy segy", {{0}}},
    {{FILE_OTHER, .title = "a Parquet file"}, "parquet", {AT(0, "PAR1")}},
    {{FILE_OTHER, .title = "an Arrow file"}, "arrow feather", {AT(0, "ARROW1")}},
    {{FILE_OTHER, .title = "an SQLite database"}, "sqlite db", {AT(0, "SQLite format 3")}},
    {{FILE_OTHER, .title = "a pickle"}, "pkl pickle", {{0}}},
    {{FILE_OTHER, .title = "a file of tensors"}, "pt pth safetensors gguf onnx", {AT(0, "GGUF")}},
    {{FILE_OTHER, .title = "a PNG image"}, "png", {AT(0, "\x89PNG\r\n")}},
    {{FILE_OTHER, .title = "a JPEG image"},
     "jpg jpeg",
     {AT(0, "\xff\xd8\xff\xe0"), AT(0, "\xff\xd8\xff\xe1"), AT(0, "\xff\xd8\xff\xdb")}},
    {{FILE_OTHER, .title = "an image"},
     "gif bmp exr pgm ppm pfm svg webp",
     {AT(0, "GIF87a"), AT(0, "GIF89a"), AT(0, "v/1\x01")}},
    {{FILE_OTHER, .title = "a sound or video file"},
     "wav flac mp3 mp4 avi mkv",
     {AT(0, "RIFF"), AT(0, "fLaC"), AT(4, "ftyp")}},
    {{FILE_OTHER, .title = "a document"},
     "pdf xml xls xlsx docx",
     {AT(0, "%PDF-"), AT(0, "<?xml")}},
    {{FILE_OTHER, .title = "a .npz or ZIP archive",
      "unzip it, which gives a .npy file for each array of a .npz, or save each array with "
      "numpy.save"},
     "npz zip",
     {AT(0, "PK\x03\x04\x14\0"), AT(0, "PK\x03\x04\x2d\0"), AT(0, "PK\x03\x04\x0a\0"),
      AT(0, "PK\x03\x04"), AT(0, "PK\x05\x06")}},
    {{FILE_OTHER, .title = "a tar archive"}, "tar", {AT(257, "ustar")}},
    {{FILE_OTHER, .title = "a gzip file"},
     "gz tgz",
     {AT(0, "\x1f\x8b\x08\0"), AT(0, "\x1f\x8b\x08\x08")}},
    {{FILE_OTHER, .title = "a compressed file"},
     "bz2 xz zst lz4 7z",
     {AT(4, "1AY&SY"), AT(0, "\xfd\x37zXZ"), AT(0, "\x28\xb5\x2f\xfd"), AT(0, "\x04\x22\x4d\x18")}},
    {{FILE_OTHER, .title = "a program"}, "so exe", {AT(0, "\177ELF")}},
};

#define KNOWN_END (known + COUNT_OF(known))

static const file_format unknown = {FILE_UNKNOWN, "a file of unknown format", false,
                                    READ_BY_CONVERTING, WRITE_BY_CONVERTING};

static file_format format_of_row(const struct known_format *row, bool is_doubtful) {
    const char *to_read = row->format.how_to_read, *to_write = row->format.how_to_write;
    return (file_format){row->format.kind, row->format.title, is_doubtful,
                         to_read ? to_read : unknown.how_to_read,
                         to_write ? to_write : unknown.how_to_write};
}

static const char *title_of(file_kind kind) {
    for (const struct known_format *each = known; each < KNOWN_END; each++)
        if (each->format.kind == kind)
            return each->format.title;
    return unknown.title;
}

file_format format_of_name(const char *path) {
    const char *dot = strrchr(path, '.');
    /* A shell completes the name of a Zarr store, which is a folder, with a slash. */
    size_t length = dot ? strcspn(++dot, "/") : 0;
    if (!length || dot[length + strspn(dot + length, "/")])
        return unknown;
    for (const struct known_format *each = known; each < KNOWN_END; each++)
        for (substring word = {0}; next_word(each->extensions, ' ', &word);)
            if (word.length == length && !strncasecmp(word.start, dot, length))
                return format_of_row(each, false);
    return unknown;
}

file_format format_of_start(const char *start, size_t bytes) {
    bool is_all_text = !memchr(start, '\0', bytes);
    file_format found = unknown;
    for (const struct known_format *each = known; each < KNOWN_END; each++)
        for (size_t i = 0; i < MOST_SIGNATURES && each->signatures[i].length; i++) {
            const file_signature *sign = &each->signatures[i];
            if (sign->offset + sign->length > bytes ||
                memcmp(start + sign->offset, sign->bytes, sign->length) != 0)
                continue;
            if (sign->length >= LEAST_CERTAIN_BYTES)
                return format_of_row(each, false);
            /* In the middle of a text, such as a report, a few letters are only part of a word. */
            if (!found.kind && !(is_all_text && sign->offset))
                found = format_of_row(each, true);
        }
    return found;
}

/* Returns how many bytes were read, or -1, and ends them with a NUL. Anything but a regular file
 * counts as empty. */
static ssize_t read_start(const char *path, char start[FORMAT_START_BYTES + 1]) {
    struct stat facts;
    start[0] = '\0';
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? 0 : -1;
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0)
        return 0;
    ssize_t bytes = file_read_start(path, start, FORMAT_START_BYTES);
    start[bytes > 0 ? bytes : 0] = '\0';
    return bytes;
}

static file_format format_of_folder(const char *path) {
    static const char *const marks[] = {"zarr.json", ".zarray", ".zgroup"};
    char mark[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (path_fits(snprintf(mark, sizeof mark, "%s/%s", path, marks[i])) && file_exists(mark))
            return format_of_name(".zarr");
    return unknown;
}

file_format format_of_file(const char *path) {
    if (directory_exists(path))
        return format_of_folder(path);
    char start[FORMAT_START_BYTES + 1];
    ssize_t bytes = read_start(path, start);
    return bytes > 0 ? format_of_start(start, (size_t)bytes) : unknown;
}

/* Whether a dataset's name follows this colon. `before` is all that precedes it. */
static bool starts_dataset(const char *colon, char before[PATH_MAX], size_t length) {
    if (colon[1] != '/')
        return format_of_name(before).kind == FILE_HDF5 &&
               format_of_name(colon).kind == FILE_UNKNOWN;
    /* A folder's name may end in a colon, and so does the scheme of a URL. */
    before[length] = ':';
    const bool is_folder = directory_exists(before);
    before[length] = '\0';
    const bool is_missing_folder = !file_exists(before) &&
                                   format_of_name(before).kind != FILE_HDF5 &&
                                   format_of_name(colon).kind != FILE_UNKNOWN;
    return !is_folder && !is_missing_folder && (colon[2] != '/' || strchr(before, '.'));
}

const char *array_path_split(const char *path, spw_format format, array_path *parts) {
    parts->dataset[0] = '\0';
    const char *colon = strchr(path, ':');
    if (format != SPW_FORMAT_BY_NAME || !colon || strlen(path) + 2 > PATH_MAX || file_exists(path))
        return path;
    for (; colon; colon = strchr(colon + 1, ':')) {
        const size_t length = (size_t)(colon - path);
        memcpy(parts->file, path, length);
        parts->file[length] = parts->file[length + 1] = '\0';
        if (length && starts_dataset(colon, parts->file, length))
            break;
    }
    if (!colon)
        return path;
    char *end = parts->dataset;
    for (substring word = {0}; next_word(colon + 1, '/', &word);)
        if (word.length && !substring_is(word, ".")) {
            *end++ = '/';
            end = mempcpy(end, word.start, word.length);
        }
    if (end == parts->dataset)
        *end++ = '/';
    *end = '\0';
    return parts->file;
}

static bool lies_within(const char *inner, const char *outer) {
    const char *rest = after_prefix(inner, outer);
    return rest && (!*rest || *rest == '/');
}

spw_status datasets_check_distinct(const char *first, const char *second, const char *path) {
    if (!lies_within(first, second) && !lies_within(second, first))
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT, "%s would be written twice; give each output its own %s", path,
                *first && *second ? "dataset" : "file");
}

file_kind format_of_array(const char *path, spw_format format) {
    array_path parts;
    if (array_path_split(path, format, &parts) != path)
        return FILE_HDF5;
    if (format != SPW_FORMAT_BY_NAME)
        return format == SPW_FORMAT_RAW ? FILE_RAW : FILE_NPY;
    file_kind named = format_of_name(path).kind;
    return format_has_store(named) ? named : FILE_NPY;
}

static bool is_text(file_kind kind) {
    return kind == FILE_JSON || kind == FILE_HTML || kind == FILE_TEXT;
}

static spw_status check_name(const char *path, file_kind written) {
    file_format named = format_of_name(path);
    if (named.kind == FILE_UNKNOWN && directory_exists(path))
        named = format_of_folder(path);
    if (named.kind == FILE_UNKNOWN || named.kind == written ||
        (is_text(written) && is_text(named.kind)))
        return SPW_OK;
    if (format_has_store(named.kind) && format_has_store(written))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s is named like %s, which has no datasets; end its name with .h5", path,
                    named.title);
    if (format_has_store(written))
        return fail(SPW_ERROR_ARGUMENT, "%s is named like %s, which Spillway cannot write; %s",
                    path, named.title, named.how_to_write);
    return fail(SPW_ERROR_ARGUMENT, "%s is named like %s, but would hold %s", path, named.title,
                written == FILE_JSON ? "JSON; end its name with .json"
                                     : "a page; end its name with .html");
}

/* Judges an old file that has no signature. With the extension of the format being written, the
 * file is an earlier or a damaged output. Under any other name, its contents have to show that it
 * is one, which only JSON and HTML can. Raw elements may replace any file whose name promises
 * nothing. */
static bool is_earlier_output(file_kind named, const char *start, size_t bytes, file_kind written) {
    if (named == written)
        return true;
    if (written == FILE_RAW)
        return named == FILE_UNKNOWN || named == FILE_NPY;
    return is_text(written) && (named == FILE_UNKNOWN || is_text(named)) &&
           strlen(start) == bytes &&
           start[strspn(start, " \t\r\n")] == (written == FILE_JSON ? '{' : '<');
}

static bool may_have_size(const char *path, uint64_t bytes) {
    struct stat facts;
    return bytes == SIZE_NOT_YET_KNOWN ||
           (stat(path, &facts) == 0 && (uint64_t)facts.st_size == bytes);
}

static spw_status check_replaced(const char *path, const char *destination, file_kind written,
                                 uint64_t array_bytes) {
    char start[FORMAT_START_BYTES + 1];
    ssize_t bytes = *destination ? read_start(destination, start) : 0;
    if (bytes == 0)
        return SPW_OK;
    if (bytes < 0)
        return fail(SPW_ERROR_FILE,
                    "cannot read %s to see what would be replaced: %s; choose another name, or "
                    "remove the file first",
                    path, strerror(errno));
    file_format found = format_of_start(start, (size_t)bytes);
    if (found.kind == written ||
        (found.kind == FILE_UNKNOWN &&
         is_earlier_output(format_of_name(destination).kind, start, (size_t)bytes, written)))
        return SPW_OK;
    if (written == FILE_RAW && (found.kind == FILE_UNKNOWN || found.is_doubtful) &&
        may_have_size(destination, array_bytes))
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "%s is %s, which %s would destroy; choose another name, or remove the file first",
                path, found.kind ? found.title : "a file of another format", title_of(written));
}

spw_status format_check_array(const char *path, const char *destination, spw_format format,
                              uint64_t array_bytes) {
    file_kind written = format_of_array(path, format);
    array_path parts;
    path = array_path_split(path, format, &parts);
    spw_status status = format == SPW_FORMAT_BY_NAME ? check_name(path, written) : SPW_OK;
    if (!status && written == FILE_HDF5 && strlen(parts.dataset) < 2)
        status =
            fail(SPW_ERROR_ARGUMENT,
                 "%s is named like an HDF5 file, so its dataset needs a name, as in %s:/result",
                 path, path);
    return status ? status : check_replaced(path, destination, written, array_bytes);
}

spw_status format_check_document(const char *path, const char *destination, file_kind written) {
    spw_status status = check_name(path, written);
    return status ? status : check_replaced(path, destination, written, 0);
}

spw_status format_check_in_parts(const char *path, spw_format format) {
    if (format_of_array(path, format) != FILE_HDF5)
        return SPW_OK;
    return fail(
        SPW_ERROR_ARGUMENT,
        "%s is HDF5, which MPI ranks cannot write together; save a .npy file, and convert it "
        "with `spillway map x x=FILE.npy -o FILE.h5:/DATASET`",
        path);
}
