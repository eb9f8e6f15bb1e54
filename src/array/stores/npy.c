/* NumPy's .npy format, versions 1 to 3: a header, and then the elements as in a raw file. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/settings.h"
#include "base/types.h"

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_BYTES = sizeof magic - 1,
    LENGTH_OFFSET = MAGIC_BYTES + 2,
    DATA_ALIGNMENT = 64,
    MOST_HEADER_BYTES = 1 << 24,
    MOST_NESTING = 32
};

/* The header is a Python literal. Each reader below moves `*at` past what it takes. */

static bool take(const char **at, const char *expected) {
    *at += strspn(*at, " \t\r\n");
    const char *rest = after_prefix(*at, expected);
    if (rest)
        *at = rest;
    return rest != NULL;
}

/* After an item: a comma, or else the closing bracket must be next. */
static bool take_separator(const char **at, char closing) {
    return take(at, ",") || **at == closing;
}

/* A string that is longer than `capacity` is cut short. */
static bool take_string(const char **at, char *string, size_t capacity) {
    if (!take(at, "'") && !take(at, "\"") && !take(at, "u'"))
        return false;
    char quote = (*at)[-1];
    size_t length = 0;
    for (; **at && **at != quote; ++*at) {
        *at += **at == '\\' && (*at)[1];
        if (length + 1 < capacity)
            string[length++] = **at;
    }
    string[length] = '\0';
    return **at && *(*at)++;
}

static bool take_shape(const char **at, size_t *rank, uint64_t shape[SPW_MAX_RANK]) {
    if (!take(at, "("))
        return false;
    for (*rank = 0; !take(at, ")"); ++*rank) {
        if (!isdigit((unsigned char)**at) || *rank == SPW_MAX_RANK)
            return false;
        char *end;
        shape[*rank] = strtoull(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2 */
        if (!take_separator(at, ')'))
            return false;
    }
    return true;
}

/* A type string such as "<f4". */
typedef struct type_code {
    char text[32];
    bool big_endian;
    char letter;
    uint64_t bytes;
} type_code;

static bool take_type_code(const char **at, type_code *code) {
    if (!take_string(at, code->text, sizeof code->text))
        return false;
    const char *letter = code->text + (code->text[0] && strchr("<>=|", code->text[0]));
    code->letter = *letter;
    code->bytes = *letter && isdigit((unsigned char)letter[1]) ? strtoull(letter + 1, NULL, 10) : 0;
    code->bytes = multiply_or_max(code->bytes, *letter == 'U' ? 4 : 1);
    code->big_endian = code->text[0] == '>' && code->bytes > 1;
    return true;
}

static spw_status fail_as_unreadable(void) {
    return fail(SPW_ERROR_FILE, "its header is damaged");
}

static spw_status take_record(const char **at, int depth, uint64_t *bytes);

static spw_status take_field_type(const char **at, int depth, uint64_t *bytes) {
    type_code code;
    if (!take_type_code(at, &code))
        return take_record(at, depth + 1, bytes);
    if (code.letter == 'O' || code.big_endian)
        return fail(SPW_ERROR_FILE,
                    "its records have a field of type '%s'; save them with plain "
                    "little-endian fields",
                    code.text);
    *bytes = code.bytes;
    return SPW_OK;
}

/* (name, type) or (name, type, shape); the name may be a pair of a title and a name. */
static spw_status take_field(const char **at, int depth, uint64_t *bytes) {
    char name[2];
    if (!take(at, "("))
        return fail_as_unreadable();
    bool titled = take(at, "(");
    if (!take_string(at, name, sizeof name) ||
        (titled && !(take(at, ",") && take_string(at, name, sizeof name) && take(at, ")"))) ||
        !take(at, ","))
        return fail_as_unreadable();
    spw_status status = take_field_type(at, depth, bytes);
    if (status)
        return status;
    size_t rank = 0;
    uint64_t shape[SPW_MAX_RANK];
    if ((take(at, ",") && !take_shape(at, &rank, shape)) || !take(at, ")"))
        return fail_as_unreadable();
    while (rank)
        *bytes = multiply_or_max(*bytes, shape[--rank]);
    return SPW_OK;
}

/* Padding is listed as nameless fields, so the sizes simply add up. */
static spw_status take_record(const char **at, int depth, uint64_t *bytes) {
    if (depth > MOST_NESTING)
        return fail(SPW_ERROR_FILE, "its records are nested more than %d deep", MOST_NESTING);
    if (!take(at, "["))
        return fail_as_unreadable();
    for (*bytes = 0; !take(at, "]");) {
        uint64_t field_bytes = 0;
        spw_status status = take_field(at, depth, &field_bytes);
        if (status)
            return status;
        *bytes = add_or_max(*bytes, field_bytes);
        if (!take_separator(at, ']'))
            return fail_as_unreadable();
    }
    return SPW_OK;
}

static spw_status take_description(const char **at, layout *layout, encoding *found) {
    type_code code = {.letter = 'V', .text = "[]"};
    if (!take_type_code(at, &code)) {
        const char *start = *at;
        spw_status status = take_record(at, 0, &code.bytes);
        if (status)
            return status;
        if (!(layout->fields = strndup(start, (size_t)(*at - start))))
            return fail_no_memory();
    }
    layout->type = code.letter == 'V' ? SPW_TYPE_STRUCT : type_from_letter(code.letter, code.bytes);
    layout->item_bytes = code.bytes;
    found->type = layout->type;
    found->big_endian = code.big_endian && code.letter != 'V';
    if (layout->type == SPW_TYPE_NONE || code.bytes == 0)
        return fail(SPW_ERROR_FILE,
                    "it holds %s of type '%s', which no kernel can use; save it as "
                    "plain numbers",
                    code.letter == 'O' ? "pickled objects" : "elements", code.text);
    return SPW_OK;
}

enum {
    SAW_DESCRIPTION = 1,
    SAW_ORDER = 2,
    SAW_SHAPE = 4
};

static spw_status take_entry(const char **at, layout *layout, encoding *found, unsigned *seen) {
    char key[32];
    if (!take_string(at, key, sizeof key) || !take(at, ":"))
        return fail_as_unreadable();
    unsigned which = !strcmp(key, "descr")           ? SAW_DESCRIPTION
                     : !strcmp(key, "fortran_order") ? SAW_ORDER
                     : !strcmp(key, "shape")         ? SAW_SHAPE
                                                     : 0;
    if (!which || *seen & which)
        return fail_as_unreadable();
    *seen |= which;
    if (which == SAW_DESCRIPTION)
        return take_description(at, layout, found);
    bool taken = which == SAW_SHAPE
                     ? take_shape(at, &layout->rank, layout->shape)
                     : (found->fortran_order = take(at, "True")) || take(at, "False");
    if (!taken && layout->rank == SPW_MAX_RANK)
        return fail(SPW_ERROR_FILE, "it has more than %d dimensions", SPW_MAX_RANK);
    return taken ? SPW_OK : fail_as_unreadable();
}

spw_status npy_parse(const char *dictionary, layout *layout, encoding *found) {
    const char *at = dictionary;
    unsigned seen = 0;
    if (!take(&at, "{"))
        return fail_as_unreadable();
    while (!take(&at, "}")) {
        spw_status status = take_entry(&at, layout, found, &seen);
        if (status)
            return status;
        if (!take_separator(&at, '}'))
            return fail_as_unreadable();
    }
    if (seen != (SAW_DESCRIPTION | SAW_ORDER | SAW_SHAPE) || at[strspn(at, " \t\r\n")])
        return fail_as_unreadable();
    return layout_measure(layout) ? SPW_ERROR_FILE : SPW_OK;
}

/* The dictionary follows the magic, two bytes of version, and its own length. */
static size_t dictionary_offset(unsigned version) {
    return LENGTH_OFFSET + (version == 1 ? 2 : 4);
}

static spw_status read_dictionary(const file *input, layout *layout, text *dictionary) {
    unsigned char start[LENGTH_OFFSET + sizeof(uint32_t)] = {0};
    if (file_read(input, 0, start, min_u64(input->bytes, sizeof start)) ||
        memcmp(start, magic, MAGIC_BYTES) != 0)
        return fail(SPW_ERROR_FILE, "it is not a .npy file; if it holds raw elements, %s",
                    setting_name(ADVICE_RAW));
    if (input->bytes < sizeof start)
        return fail(SPW_ERROR_FILE, "it is too short: it ends inside its header");
    const unsigned char *version = start + MAGIC_BYTES;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return fail(SPW_ERROR_FILE, "it has .npy version %d.%d; versions 1.0 to 3.0 are known",
                    version[0], version[1]);
    layout->npy_version = version[0];
    uint64_t offset = dictionary_offset(version[0]), length = 0;
    memcpy(&length, start + LENGTH_OFFSET, offset - LENGTH_OFFSET);
    if (offset + length > input->bytes)
        return fail(SPW_ERROR_FILE, "it is too short: it ends inside its header");
    if (length > MOST_HEADER_BYTES)
        return fail(SPW_ERROR_FILE, "its header is larger than %s", sized(MOST_HEADER_BYTES).text);
    char *room = text_extend(dictionary, length);
    return room ? file_read(input, offset, room, length) : fail_no_memory();
}

static spw_status open_npy(file *input, const format_request *asked, layout *layout,
                           encoding *found, store **opened) {
    (void)asked;
    text dictionary = {0};
    spw_status status = read_dictionary(input, layout, &dictionary);
    if (!status)
        status = npy_parse(dictionary.bytes, layout, found);
    span elements = {dictionary_offset(layout->npy_version) + dictionary.length, input->bytes};
    text_free(&dictionary);
    uint64_t present = span_bytes(elements);
    if (!status && present != layout->bytes)
        status = fail(SPW_ERROR_FILE,
                      "it is too %s: its header promises %" PRIu64 " bytes of data, and %" PRIu64
                      " follow; copy or save it again",
                      present < layout->bytes ? "short" : "long", layout->bytes, present);
    return status ? fail(status, "cannot load %s: %s", input->name, current_message())
                  : raw_store_open(input, elements, opened);
}

static void format_dictionary(const layout *layout, text *out) {
    char letter = type_letter(layout->type);
    if (layout->type == SPW_TYPE_STRUCT && layout->item_bytes == 1)
        letter = 'u';
    text_printf(out, "{'descr': ");
    if (layout->fields)
        text_printf(out, "%s", layout->fields);
    else
        text_printf(out, "'%c%c%zu'", layout->item_bytes == 1 || letter == 'V' ? '|' : '<', letter,
                    layout->item_bytes);
    text_printf(out, ", 'fortran_order': False, 'shape': (");
    for (size_t d = 0; d < layout->rank; d++)
        text_printf(out, "%s%" PRIu64, d ? ", " : "", layout->shape[d]);
    text_printf(out, "%s), }", layout->rank == 1 ? "," : "");
}

static spw_status format_header(const layout *layout, text *header) {
    text dictionary = {0};
    format_dictionary(layout, &dictionary);
    bool is_long = dictionary.length + DATA_ALIGNMENT > UINT16_MAX;
    unsigned char version[2] = {(unsigned char)max_u64(layout->npy_version, is_long ? 2 : 1), 0};
    size_t start = dictionary_offset(version[0]);
    uint32_t length = (uint32_t)(round_up(start + dictionary.length + 1, DATA_ALIGNMENT) - start);
    text_append(header, magic, MAGIC_BYTES);
    text_append(header, version, sizeof version);
    text_append(header, &length, start - LENGTH_OFFSET);
    text_printf(header, "%-*s\n", (int)length - 1, text_string(&dictionary));
    header->failed |= dictionary.failed;
    text_free(&dictionary);
    return text_status(header);
}

static spw_status create_npy(atomic_file *output, const format_request *asked, const layout *layout,
                             store **created) {
    (void)asked;
    text header = {0};
    spw_status status = format_header(layout, &header);
    if (!status)
        status = file_append(&output->file, header.bytes, header.length);
    text_free(&header);
    return status ? status : raw_store_create(output, layout, created);
}

const array_format npy_format = {open_npy, create_npy, format_header};
