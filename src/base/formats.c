#include "base/formats.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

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

/* Names such as .dat, .out and .img are left out, because they promise no format. */
static const struct known_format {
    struct {
        file_kind kind;
        const char *title;
    } format;
    const char *extensions; /* with spaces between them */
    file_signature signatures[MOST_SIGNATURES];
} known[] = {
    {{FILE_NPY, "a .npy file"}, "npy", {AT(0, "\x93NUMPY")}},
    {{FILE_RAW, "a raw file"}, "bin raw", {{0}}},
    {{FILE_JSON, "a JSON file"}, "json", {{0}}},
    {{FILE_HTML, "an HTML page"}, "html htm", {{0}}},
    {{FILE_TEXT, "a text file"}, "txt log md jsonl yaml yml", {{0}}},
    {{FILE_OTHER, "a table in text"}, "csv tsv", {{0}}},
    {{FILE_OTHER, "a source file"}, "cl cu cuh c h cc cpp hpp py ipynb sh", {{0}}},
    {{FILE_OTHER, "a MATLAB file"}, "mat", {AT(0, "MATLAB ")}},
    {{FILE_OTHER, "an HDF5 file"},
     "h5 hdf5 hdf he5 h5ad nxs",
     {AT(0, HDF5), AT(512, HDF5), AT(1024, HDF5), AT(2048, HDF5)}},
    {{FILE_OTHER, "an HDF4 file"}, "h4 hdf4", {AT(0, "\x0e\x03\x13\x01")}},
    {{FILE_OTHER, "a NetCDF file"},
     "nc nc4 cdf",
     {AT(0, "CDF\x01"), AT(0, "CDF\x02"), AT(0, "CDF\x05")}},
    {{FILE_OTHER, "a Zarr or N5 store"}, "zarr n5", {{0}}},
    {{FILE_OTHER, "a TIFF image"},
     "tif tiff btf",
     {AT(0, "II*\0\x08\0\0\0"), AT(0, "MM\0*\0\0\0\x08"), AT(0, "II*\0"), AT(0, "MM\0*"),
      AT(0, "II+\0"), AT(0, "MM\0+")}},
    {{FILE_OTHER, "a FITS file"}, "fits fit fts", {AT(0, "SIMPLE  =")}},
    {{FILE_OTHER, "a NIfTI image"}, "nii", {AT(344, "n+1\0"), AT(4, "n+2\0\r\n")}},
    {{FILE_OTHER, "a DICOM image"}, "dcm", {AT(128, "DICM")}},
    {{FILE_OTHER, "an MRC image"}, "mrc mrcs", {AT(208, "MAP ")}},
    {{FILE_OTHER, "an NRRD image"}, "nrrd nhdr", {AT(0, "NRRD000")}},
    {{FILE_OTHER, "a MetaImage file"}, "mha mhd", {AT(0, "ObjectType")}},
    {{FILE_OTHER, "a VTK file"}, "vtk vti vtu", {AT(0, "# vtk ")}},
    {{FILE_OTHER, "a GRIB file"}, "grib grib2 grb grb2", {AT(0, "GRIB")}},
    {{FILE_OTHER, "a SEG-Y file"}, "sgy segy", {{0}}},
    {{FILE_OTHER, "a Parquet file"}, "parquet", {AT(0, "PAR1")}},
    {{FILE_OTHER, "an Arrow file"}, "arrow feather", {AT(0, "ARROW1")}},
    {{FILE_OTHER, "an SQLite database"}, "sqlite db", {AT(0, "SQLite format 3")}},
    {{FILE_OTHER, "a pickle"}, "pkl pickle", {{0}}},
    {{FILE_OTHER, "a file of tensors"}, "pt pth safetensors gguf onnx", {AT(0, "GGUF")}},
    {{FILE_OTHER, "a PNG image"}, "png", {AT(0, "\x89PNG\r\n")}},
    {{FILE_OTHER, "a JPEG image"},
     "jpg jpeg",
     {AT(0, "\xff\xd8\xff\xe0"), AT(0, "\xff\xd8\xff\xe1"), AT(0, "\xff\xd8\xff\xdb")}},
    {{FILE_OTHER, "an image"},
     "gif bmp exr pgm ppm pfm svg webp",
     {AT(0, "GIF87a"), AT(0, "GIF89a"), AT(0, "v/1\x01")}},
    {{FILE_OTHER, "a sound or video file"},
     "wav flac mp3 mp4 avi mkv",
     {AT(0, "RIFF"), AT(0, "fLaC"), AT(4, "ftyp")}},
    {{FILE_OTHER, "a document"}, "pdf xml xls xlsx docx", {AT(0, "%PDF-"), AT(0, "<?xml")}},
    {{FILE_OTHER, "a .npz or ZIP archive"},
     "npz zip",
     {AT(0, "PK\x03\x04\x14\0"), AT(0, "PK\x03\x04\x2d\0"), AT(0, "PK\x03\x04\x0a\0"),
      AT(0, "PK\x03\x04"), AT(0, "PK\x05\x06")}},
    {{FILE_OTHER, "a tar archive"}, "tar", {AT(257, "ustar")}},
    {{FILE_OTHER, "a gzip file"}, "gz tgz", {AT(0, "\x1f\x8b\x08\0"), AT(0, "\x1f\x8b\x08\x08")}},
    {{FILE_OTHER, "a compressed file"},
     "bz2 xz zst lz4 7z",
     {AT(4, "1AY&SY"), AT(0, "\xfd\x37zXZ"), AT(0, "\x28\xb5\x2f\xfd"), AT(0, "\x04\x22\x4d\x18")}},
    {{FILE_OTHER, "a program"}, "so exe", {AT(0, "\177ELF")}},
};

#define KNOWN_END (known + COUNT_OF(known))

static const file_format unknown = {FILE_UNKNOWN, "a file of unknown format", false};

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
                return (file_format){each->format.kind, each->format.title, false};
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
                return (file_format){each->format.kind, each->format.title, false};
            /* In the middle of a text, such as a report, a few letters are only part of a word. */
            if (!found.kind && !(is_all_text && sign->offset))
                found = (file_format){each->format.kind, each->format.title, true};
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

file_format format_of_file(const char *path) {
    char start[FORMAT_START_BYTES + 1];
    ssize_t bytes = read_start(path, start);
    return bytes > 0 ? format_of_start(start, (size_t)bytes) : unknown;
}

file_kind format_of_array(const char *path, spw_format format) {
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
    if (named.kind == FILE_UNKNOWN || named.kind == written ||
        (is_text(written) && is_text(named.kind)))
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT, "%s is named like %s, %s", path, named.title,
                format_has_store(written)
                    ? "which Spillway cannot write; save the array as .npy, or as .bin for raw "
                      "elements, and convert that file"
                : written == FILE_JSON ? "but would hold JSON; end its name with .json"
                                       : "but would hold a page; end its name with .html");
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
    spw_status status = format == SPW_FORMAT_BY_NAME ? check_name(path, written) : SPW_OK;
    return status ? status : check_replaced(path, destination, written, array_bytes);
}

spw_status format_check_document(const char *path, const char *destination, file_kind written) {
    spw_status status = check_name(path, written);
    return status ? status : check_replaced(path, destination, written, 0);
}
