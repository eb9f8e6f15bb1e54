/* Turning the values on the command line into arrays and numbers. Each kind may depend on the
 * other, as in `y=zeros:x.size`, so a name is looked up when it is met, and the order of the
 * command line does not matter. */
#ifndef SPW_CLI_JOB_VALUES_H
#define SPW_CLI_JOB_VALUES_H

#include "base/formats.h"
#include "cli/job/job.h"

/* Loads or creates the arrays. An unbound array stays NULL until the first launch sizes it. */
outcome arrays_open_all(job *job);

/* Sets `source->created` to the file that its value names, loaded with the type of the binding's
 * parameter. */
outcome array_load(const job *job, job_binding *source, bool cast);

/* The path in PATH, raw:PATH or raw,OPTIONS:PATH, and the format that the value asks for. */
const char *file_of_value(const char *value, spw_format *format);
/* The same without the name of a dataset, as array_path_split gives it. */
const char *file_behind_value(const char *value, array_path *parts);
bool has_raw_options(const char *value);

/* Whether a value has the form of an array's file, and so is no number. Case does not matter. */
bool names_a_file(const char *value);

/* Where an expression stands. */
typedef struct scope {
    job *job;
    const job_kernel *kernel; /* this kernel's own bindings come first; may be NULL */
    const char *subject;      /* the binding or option that messages blame */
} scope;

/* `rounded`, if given, tells whether a division left a remainder. */
outcome evaluate(const scope *where, const char *expression, int64_t *value, bool *rounded);

/* Evaluates an expression, and refuses a value below `least`. */
outcome evaluate_count(const scope *where, const char *expression, int64_t least, uint64_t *value);

/* Evaluates up to `most` counts between commas. */
outcome evaluate_counts(const scope *where, const char *list, int64_t least, size_t most,
                        uint64_t *values, size_t *count);

/* Reads a decimal or hexadecimal literal. Unlike an expression, which is signed, a literal may be
 * 2^63 and above, or -2^63. */
bool parse_integer(const char *word, number *value);
bool is_real_type(spw_type type);

/* Binds a number, a vector, a struct or a size of local memory, as of the job's present step. */
outcome scalar_bind(job *job, const job_kernel *kernel, const spw_parameter *parameter);

#endif
