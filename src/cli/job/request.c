#include "cli/job/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options.h"

#define USAGE "spillway run FILE[:KERNEL[,KERNEL...]] [NAME=VALUE ...] [-o NAME=FILE ...] [options]"
#define INFER_USAGE "spillway infer FILE[:KERNEL[,KERNEL...]] [NAME=VALUE ...] [options]"
#define MAP_USAGE "usage: spillway map EXPR [NAME=VALUE ...] -o FILE [options]"
#define REDUCE_USAGE                                                                               \
    "usage: spillway reduce sum|min|max|mean|var|std|argmin|argmax EXPR [NAME=VALUE ...] "         \
    "[options]"
#define HELP_ON_OPERANDS                                                                           \
    "EXPR is a C expression of the names and the element's index i, such as 'a*x + sqrt(y)'.\n\n"  \
    "values:\n"                                                                                    \
    "  x=data.npy              an array; broadcast, but a flat one fits any shape of its size\n"   \
    "  x=scan.h5:/raw/data     a dataset of an HDF5 file; -o takes that form too\n"                \
    "  x=float32:data.bin      raw elements of that type, or another file converted to it\n"       \
    "  x=uint16:raw,offset=512,big-endian:FILE\n"                                                  \
    "                          raw elements behind a header, or of the other byte order\n"         \
    "  a=2, a=2.5, a=2.5f      a scalar with the type that C gives it\n"                           \
    "  a=uint8:2, n=x.size/2   a scalar of a given type; an integer expression\n\n"                \
    "options:\n"

/* Sets of forms. */
enum {
    RUN = 1 << FORM_RUN,
    REDUCE = 1 << FORM_REDUCE,
    FORMULAS = 1 << FORM_MAP | REDUCE,
    WORKING = RUN | FORMULAS,
    INFER = 1 << FORM_INFER,
    SOURCES = RUN | INFER,
    ALL = WORKING | INFER
};

typedef enum option_kind {
    FLAG,
    TEXT,
    LIST, /* text with commas, of which a second might be meant to add to the first */
    SIZE,
    WORDS,
    PER_KERNEL,
    ASSIGNMENT,
    TWO_NAMES
} option_kind;

typedef struct request_option {
    const char *name;
    const char *placeholder;
    unsigned forms; /* that have this option */
    option_kind kind;
    size_t offset; /* of a field of the request, whose type goes with the kind */
    const char *help;
} request_option;

#define FIELD(name) offsetof(request, name)

static const request_option options[] = {
    {"-o", "FILE", FORMULAS, TEXT, FIELD(result), "save the result; - prints it"},
    {"--type", "TYPE", FORMULAS, TEXT, FIELD(type),
     "convert each value, such as to float32 or uint8"},
    {"--count", "N", FORMULAS, TEXT, FIELD(count), "elements, where no array tells"},
    {"--axis", "A[,B...]", REDUCE, LIST, FIELD(axis),
     "combine along these axes only; -1 is the last"},
    {"--keepdims", "", REDUCE, FLAG, FIELD(keepdims), "keep the combined axes, with length 1"},
    {"--lanes", "K", REDUCE, TEXT, FIELD(lanes), "K results; element i goes into result i % K"},
    {"--json", "", REDUCE, FLAG, FIELD(json), "print the results as JSON"},
    {"-o", "NAME=FILE", RUN, ASSIGNMENT, FIELD(outputs),
     "save an array at the end; NAME=- prints it"},
    {"--device", "SPEC[,SPEC]", ALL, TEXT, FIELD(device),
     "gpu, cpu, all, opencl:N or cuda:N (default: the best GPU)"},
    {"--mpi", "", WORKING, FLAG, FIELD(mpi), "share the job among the ranks of mpirun"},
    {"--memory", "SIZE", WORKING, SIZE, FIELD(memory),
     "the most device memory to use, such as 512M"},
    {"--host-memory", "SIZE", WORKING, SIZE, FIELD(host_memory),
     "the most host memory to use; the rest goes to scratch files"},
    {"--global", "X[,Y[,Z]]", SOURCES, PER_KERNEL, FIELD(global),
     "work-items (default: from the kernel and its arrays)"},
    {"--local", "X[,Y[,Z]]", SOURCES, PER_KERNEL, FIELD(local), "work-items in a group"},
    {"--pad", "", RUN, FLAG, FIELD(pad), "round the range up to whole groups"},
    {"--allow-narrow-indices", "", RUN, FLAG, FIELD(allow_narrow_indices),
     "run even if 32-bit indices seem too small"},
    {"--shared", "SIZE", RUN, PER_KERNEL, FIELD(shared), "CUDA's dynamic shared memory"},
    {"--steps", "N", RUN, TEXT, FIELD(steps), "run the kernels N times"},
    {"--swap", "A,B", RUN, TWO_NAMES, FIELD(swaps), "A and B trade arrays between steps"},
    {"--every", "N", RUN, TEXT, FIELD(every), "save each -o FILE that holds @step every N steps"},
    {"--checkpoint", "FOLDER", RUN, TEXT, FIELD(checkpoint),
     "save the state there at intervals, and on SIGTERM"},
    {"--checkpoint-every", "N", RUN, TEXT, FIELD(checkpoint_every),
     "steps between checkpoints (default: by the clock)"},
    {"--resume", "", RUN, FLAG, FIELD(resume), "continue from the checkpoint, if there is one"},
    {"--access", "TEXT", RUN, PER_KERNEL, FIELD(access),
     "a declaration, which wins over the comment"},
    {"--verify", "", RUN, FLAG, FIELD(verify),
     "test the declaration thoroughly, on a sample of the groups"},
    {"--trust", "", RUN, FLAG, FIELD(trust), "rely on an unproved declaration without sampling it"},
    {"--cast", "", SOURCES, FLAG, FIELD(cast), "convert files to their parameters' types"},
    {"-D", "NAME[=VALUE]", SOURCES, WORDS, FIELD(defines), "define a macro"},
    {"-I", "FOLDER", SOURCES, WORDS, FIELD(include_dirs), "look for includes there"},
    {"--compiler-flags", "TEXT", SOURCES, TEXT, FIELD(compiler_flags),
     "flags for the device's compiler"},
    {"--report", "FILE", WORKING, TEXT, FIELD(report), "write the run's figures as JSON"},
    {"--trace", "FILE", WORKING, TEXT, FIELD(trace), "write a timeline that Perfetto opens"},
    {"--quiet", "", ALL, FLAG, FIELD(quiet), "no progress, notes or summary"},
    {"--help", "", ALL, FLAG, FIELD(help), "print this help"},
};

static const char *const introductions[] = {
    [FORM_MAP] = MAP_USAGE "\n\nComputes an expression for every element.\n" HELP_ON_OPERANDS,
    [FORM_REDUCE] = REDUCE_USAGE
    "\n\nCombines the values of an expression: all of them, or along axes.\n" HELP_ON_OPERANDS,
    [FORM_INFER] =
        "usage: " INFER_USAGE "\n\n"
        "Prints the declaration that a kernel's code gives, as a comment to paste above it, with "
        "the\n"
        "cause of each [*]. It runs nothing, and without a name it does every kernel of the file.\n"
        "Values are written as for `spillway run`, and any may be left out. Give those of mode\n"
        "flags, and give --local for a kernel that uses its groups.\n\n"
        "options:\n",
    [FORM_RUN] =
        "usage: " USAGE "\n\n"
        "Runs kernels of a .cl or .cu file in order, with their parameters bound by name.\n\n"
        "values:\n"
        "  x=data.npy              an array; the file is never changed\n"
        "  x=scan.h5:/raw/data     a dataset of an HDF5 file; -o takes that form too\n"
        "  x=data.bin, x=raw:FILE  raw elements of the parameter's type\n"
        "  x=raw,offset=512,big-endian:FILE\n"
        "                          the same behind a header, or of the other byte order\n"
        "  x=zeros:512,512         a new array\n"
        "  x=@y                    the array that is bound to y\n"
        "  (nothing)               for a written array with a range: zeros, as many as it covers\n"
        "  a=2.5, v=1,2,3,4        a scalar, a vector\n"
        "  n=x.size/2              an integer expression of x.size, x.count, x.shapeN, @step, ...\n"
        "  tmp=local:256           local memory, in elements\n\n"
        "options:\n"};

static const char help_on_prefixes[] =
    "\nKERNEL.NAME=VALUE binds for one kernel alone, as does KERNEL: before the value of "
    "--access,\n"
    "--global, --local or --shared.\n\n"
    "example:\n"
    "  spillway run heat.cl in=grid.npy w=in.shape1 h=in.shape0 --steps 256 --swap in,out \\\n"
    "      -o out=final.npy\n";

outcome request_print_help(form form) {
    enum {
        SYNOPSIS_COLUMNS = 22
    };
    (void)fputs(introductions[form], stdout);
    for (const request_option *each = options; each < options + COUNT_OF(options); each++)
        if (each->forms & 1U << form)
            (void)printf("  %s %-*s %s\n", each->name, SYNOPSIS_COLUMNS - (int)strlen(each->name),
                         each->placeholder, each->help);
    return print_help(form == FORM_RUN ? help_on_prefixes : "");
}

static outcome add_pair(pair_list *list, pair added) {
    pair *items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return say_no_memory();
    items[list->count++] = added;
    list->items = items;
    return SUCCESS;
}

outcome word_list_add(word_list *list, const char *added) {
    const char **items = reallocarray(list->items, list->count + 2, sizeof *items);
    if (!items)
        return say_no_memory();
    items[list->count++] = added;
    items[list->count] = NULL;
    list->items = items;
    return SUCCESS;
}

static pair cut_at(const char *word, char *separator) {
    *separator = '\0';
    return (pair){word, separator + 1};
}

static const pair *find_pair(const pair_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        const char *other = list->items[i].name;
        if (name && other ? same_string(name, other) : name == other)
            return &list->items[i];
    }
    return NULL;
}

/* A template answers to its name alone, without its namespace and arguments. */
static bool names_kernel(const char *name, const char *kernel) {
    while (starts_with(kernel + identifier_length(kernel), "::"))
        kernel += identifier_length(kernel) + 2;
    const char *rest = after_prefix(kernel, name);
    return rest && (!*rest || *rest == '<');
}

const char *value_for_kernel(const pair_list *values, const char *kernel) {
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i].name && (!kernel || names_kernel(values->items[i].name, kernel)))
            return values->items[i].value;
    const pair *for_all = find_pair(values, NULL);
    return for_all ? for_all->value : NULL;
}

static outcome take_value(const request_option *self, char *value, void *field) {
    switch (self->kind) {
    case FLAG:
        return say_error(WRONG_COMMAND, "%s takes no value", self->name);
    case TEXT:
        return take_text(value, field);
    case LIST:
        if (*(const char **)field)
            return say_error(WRONG_COMMAND, "%s is given twice; give one list, as in %s 0,1",
                             self->name, self->name);
        return take_text(value, field);
    case WORDS:
        return word_list_add(field, value);
    case SIZE:
        if (parse_size(value, field) && *(uint64_t *)field > 0)
            return SUCCESS;
        return say_error(WRONG_COMMAND,
                         "%s %s: expected a size above zero, such as 512M, 1.5GiB or 2GB",
                         self->name, value);
    case PER_KERNEL: {
        char *name_end = value + identifier_length(value);
        pair added = *name_end == ':' ? cut_at(value, name_end) : (pair){NULL, value};
        if (!find_pair(field, added.name))
            return add_pair(field, added);
        return say_error(WRONG_COMMAND,
                         "%s is given twice; start each value with KERNEL: or drop one",
                         self->name);
    }
    default: {
        char *middle = strchr(value, self->kind == ASSIGNMENT ? '=' : ',');
        if (middle && middle != value && middle[1])
            return add_pair(field, cut_at(value, middle));
        return say_error(WRONG_COMMAND, "%s %s: expected %s", self->name, value, self->placeholder);
    }
    }
}

/* `attached` receives the value in -DNAME or --name=value, or NULL. */
static const request_option *find_option(form form, char *word, char **attached) {
    for (const request_option *each = options; each < options + COUNT_OF(options); each++) {
        if (!(each->forms & 1U << form) || !starts_with(word, each->name))
            continue;
        char *rest = word + strlen(each->name);
        bool is_long = each->name[1] == '-';
        if (!is_long || !*rest || *rest == '=') {
            *attached = *rest ? rest + is_long : NULL;
            return each;
        }
    }
    return NULL;
}

/* Leaves the cursor on the last word that it took. */
static outcome take_option(char ***cursor, request *self) {
    char *word = **cursor, *value = NULL;
    const request_option *found = find_option(self->form, word, &value);
    static const char *const commands[] = {
        [FORM_RUN] = "run", [FORM_MAP] = "map", [FORM_REDUCE] = "reduce", [FORM_INFER] = "infer"};
    if (!found)
        return say_error(WRONG_COMMAND, "%s is no option; `spillway %s --help` lists them", word,
                         commands[self->form]);
    void *field = (char *)self + found->offset;
    if (found->kind == FLAG && !value) {
        *(bool *)field = true;
        return SUCCESS;
    }
    if (!value && (*cursor)[1])
        value = *++*cursor;
    if (!value || (!*value && found->offset != FIELD(compiler_flags) && found->kind != FLAG))
        return say_error(WRONG_COMMAND, "%s needs a value: %s", found->name, found->placeholder);
    return take_value(found, value, field);
}

static outcome take_source(char *word, request *self) {
    /* The kernels follow the colon behind the extension, since a folder's name may hold one too. */
    char *dot = strrchr(basename(word), '.'), *at = dot ? strchr(dot, ':') : NULL;
    outcome result = SUCCESS;
    self->source = word;
    while (!result && at && *at) {
        *at++ = '\0';
        char *name = at;
        /* A comma between a template's arguments does not end the name. */
        for (int depth = 0; *at && (*at != ',' || depth > 0); at++)
            depth += (*at == '<') - (*at == '>');
        result = at > name
                     ? word_list_add(&self->kernels, name)
                     : say_error(WRONG_COMMAND, "a kernel's name is missing behind %s:", word);
    }
    return result;
}

static bool is_binding(const char *word) {
    const char *end = word + identifier_length(word);
    if (end > word && *end == '.' && identifier_length(end + 1))
        end += 1 + identifier_length(end + 1);
    return end > word && *end == '=';
}

static outcome take_binding(char *word, request *self) {
    pair added = cut_at(word, strchr(word, '='));
    if (!*added.value)
        return say_error(WRONG_COMMAND, "%s= has no value", added.name);
    if (find_pair(&self->bindings, added.name))
        return say_error(WRONG_COMMAND, "%s is bound twice; drop one", added.name);
    return add_pair(&self->bindings, added);
}

static outcome take_word(char ***cursor, request *self) {
    char *word = **cursor;
    /* An expression such as -x or a==b must not pass for an option or a binding. */
    if (FORMULAS & 1U << self->form && !self->source && !starts_with(word, "--") &&
        !same_string(word, "-o") && (!is_binding(word) || strchr(word, '=')[1] == '=')) {
        bool names_reduction = self->form == FORM_REDUCE && !self->reduction_name;
        return take_text(word, names_reduction ? &self->reduction_name : &self->source);
    }
    if (word[0] == '-')
        return take_option(cursor, self);
    if (is_binding(word))
        return take_binding(word, self);
    if (!self->source)
        return take_source(word, self);
    return say_error(WRONG_COMMAND,
                     "'%s' has no name; arguments are bound as NAME=VALUE, not by position", word);
}

static outcome read_reduction(const char *name, spw_reduction *reduction) {
    static const char *const names[] = {
        [SPW_REDUCTION_SUM] = "sum",       [SPW_REDUCTION_MEAN] = "mean",
        [SPW_REDUCTION_MIN] = "min",       [SPW_REDUCTION_MAX] = "max",
        [SPW_REDUCTION_ARGMIN] = "argmin", [SPW_REDUCTION_ARGMAX] = "argmax",
        [SPW_REDUCTION_VAR] = "var",       [SPW_REDUCTION_STD] = "std"};
    for (*reduction = SPW_REDUCTION_SUM; *reduction < COUNT_OF(names); ++*reduction)
        if (same_string(name, names[*reduction]))
            return SUCCESS;
    return say_error(WRONG_COMMAND, "'%s' is no reduction\n" REDUCE_USAGE, name);
}

static outcome finish_formula(request *self) {
    bool reduces = self->form == FORM_REDUCE;
    const char *path = self->result;
    if (self->reduction_name && read_reduction(self->reduction_name, &self->reduction))
        return WRONG_COMMAND;
    if (!self->source)
        return say_error(WRONG_COMMAND, "an expression is needed\n%s",
                         reduces ? REDUCE_USAGE : MAP_USAGE);
    if (!reduces && !path)
        return say_error(WRONG_COMMAND, "map needs -o FILE, or -o - to print the values");
    /* `run` takes -o NAME=FILE, and that habit would leave a file called NAME=FILE. */
    size_t name_length = path ? identifier_length(path) : 0;
    if (name_length && path[name_length] == '=')
        return say_error(WRONG_COMMAND,
                         "the result has no name here; write -o %s, or -o ./%s for that file",
                         path + name_length + 1, path);
    if (self->json && path && same_string(path, "-"))
        return say_error(WRONG_COMMAND, "--json and -o - both print; drop one");
    if (self->json && !path)
        return SUCCESS;
    return add_pair(&self->outputs, (pair){RESULT_NAME, path ? path : "-"});
}

/* Moves the outputs whose names hold @step to a list of their own. */
static outcome find_snapshots(request *self) {
    outcome result = SUCCESS;
    size_t kept = 0;
    for (size_t i = 0; !result && i < self->outputs.count; i++) {
        const pair each = self->outputs.items[i];
        if (strstr(each.value, STEP_WORD))
            result = add_pair(&self->snapshots, each);
        else
            self->outputs.items[kept++] = each;
    }
    self->outputs.count = kept;
    return result;
}

static outcome check_saving(const request *self) {
    if (self->every && !self->snapshots.count)
        return say_error(WRONG_COMMAND,
                         "--every needs an output whose name holds @step, such as -o "
                         "u=u-@step.npy%s",
                         self->checkpoint ? "; --checkpoint-every spaces checkpoints" : "");
    if (!self->checkpoint && (self->resume || self->checkpoint_every))
        return say_error(WRONG_COMMAND, "%s needs --checkpoint FOLDER",
                         self->resume ? "--resume" : "--checkpoint-every");
    if (self->checkpoint && self->mpi)
        return say_error(WRONG_COMMAND,
                         "--checkpoint does not work with --mpi; save snapshots with --every, and "
                         "start again from those");
    return SUCCESS;
}

outcome request_parse(form form, char **words, request *self) {
    *self = (request){.form = form};
    outcome result = SUCCESS;
    for (; !result && *words && !asks_for_help(*words); words++)
        result = take_word(&words, self);
    self->help = !result && *words;
    if (result || self->help)
        return result;
    if (FORMULAS & 1U << form)
        return finish_formula(self);
    if (!self->source)
        return say_error(WRONG_COMMAND, "a .cl or .cu file is needed\nusage: %s",
                         form == FORM_INFER ? INFER_USAGE : USAGE);
    result = self->every ? find_snapshots(self) : SUCCESS;
    return result ? result : check_saving(self);
}

void request_free(request *self) {
    pair_list *pairs[] = {&self->bindings, &self->outputs, &self->swaps,  &self->access,
                          &self->global,   &self->local,   &self->shared, &self->snapshots};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        free(pairs[i]->items);
    free(self->kernels.items);
    free(self->defines.items);
    free(self->include_dirs.items);
    *self = (request){0};
}
