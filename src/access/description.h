/* The kernel description: all that the library knows about a kernel, wherever its code comes from.
 *
 * A description holds plain facts and no source text. Whoever makes one sets the name and the
 * traits, adds the parameters and the clauses of the access model, and calls description_complete.
 * The code stays with that maker, which the library asks for programs through two hooks. */
#ifndef SPW_ACCESS_DESCRIPTION_H
#define SPW_ACCESS_DESCRIPTION_H

#include "access/model.h"
#include "device/device.h"

typedef struct parameter {
    spw_parameter info; /* its strings belong to the description */
    bool is_const;      /* the kernel cannot write what the parameter points to */
    bool is_constant;   /* it points into OpenCL's constant address space */
    bool is_variable;   /* it is a CUDA __constant__ variable; these follow the true parameters */
    bool is_object;     /* an image or a sampler, in a kernel that is only examined */
    bool gives_index;   /* values from this array may reach an address */
    bool shows_order;   /* what the kernel writes here depends on the order of its atomics */
    bool is_only_assigned; /* the kernel surely never reads this array */
} parameter;

/* What a kernel does, with all that it calls. In doubt, a kernel is taken to do a thing. */
typedef struct kernel_traits {
    bool uses_groups;    /* its result may depend on the size of its groups */
    char group_word[64]; /* for messages: the built-in or keyword that shows this */
    unsigned dimensions; /* a bit for each dimension whose index or size it asks for */
    bool any_dimension;  /* it asks about a dimension that is not known before it runs */
    bool prints;
    bool keeps_state; /* it may write a variable that outlasts a launch */
    bool waits;       /* it may wait in a loop for what another group writes */
    /* Its planes cannot run in panels, since its blocks form clusters or its code is compiled. */
    bool needs_whole_planes;
    bool swaps; /* it uses compare-and-swap, through which integers may stand for any type */
    /* The analysis has shown that it reaches no memory but through its array parameters and its
     * variables, whatever its arguments are. */
    bool is_confined;
    /* It is confined, keeps no state in its variables, and depends on timing only if it has a race.
     */
    bool is_pure;
    /* Its pointers were told from the values in a launch, so its scalars and its data may hold
     * others. A launch is refused unless the analysis shows that shifting them changes nothing. */
    bool has_guessed_pointers;
    bool generated; /* the library wrote it, so it never strays and its arrays need no margins */
} kernel_traits;

/* A kernel's code, loaded on one device and ready to run tiles as device_tile describes them. */
typedef struct program {
    device_program *handle;
    program_facts facts;
    /* The code may not be the same as on the description's own device, as when an #if tests the
     * device. What the analysis has found then says nothing about this program. */
    bool differs;
} program;

/* A kernel as it was written, not rewritten for tiles, compiled to PTX for the analysis. */
typedef struct kernel_ptx {
    text code;
    /* The symbols of the kernel and then of its __constant__ parameters, with spaces between. */
    text symbols;
    bool is_cuda; /* so it has neither OpenCL's built-in functions nor its use of %envreg */
} kernel_ptx;

typedef struct kernel_description kernel_description;

typedef struct program_hooks {
    /* Makes a program on any device of the kernel's language. `cut` and `variant` are a
     * grid's. It fails if the code means something else on that device than the description says.
     */
    spw_status (*build)(const kernel_description *kernel, device *device, unsigned cut,
                        unsigned variant, program *result);
    /* Optional. Fills the empty `result`, whose texts the caller frees, failed or not. If no PTX is
     * to be had, it is SPW_ERROR_SOURCE, and the message says why and what to install. */
    spw_status (*compile_ptx)(const kernel_description *kernel, kernel_ptx *result);
    void (*destroy)(void *code);
} program_hooks;

struct kernel_description {
    char *name;
    language language;
    parameter *parameters;
    size_t parameter_count, parameter_capacity;
    kernel_traits traits;
    access_model access;

    const program_hooks *hooks;
    void *code; /* the maker's own state, for the hooks */
    /* The device that the description was made for, and the facts of its unguarded program. */
    device *device;
    program_facts facts;
    struct device_programs *programs; /* all that have been built */
};

/* Copies the parameter and its strings. The description must have been zeroed. */
MUST_CHECK spw_status description_add_parameter(kernel_description *self, const parameter *added);
/* Declares the arrays that no clause mentions as whole, and sets each one's `written` and `cut`. */
MUST_CHECK spw_status description_add_implied(kernel_description *self);
/* Calls description_add_implied, and builds the unguarded program for the likely cut. */
MUST_CHECK spw_status description_complete(kernel_description *self, device *device);
/* It accepts a half-built description. The devices of its programs must still be open. */
void description_finish(kernel_description *self);

/* The declared cut, or else the kernel's last dimension, which inference nearly always chooses. */
unsigned description_likely_cut(const kernel_description *self);
/* Builds the program at the first request, and keeps it as long as the description lives. */
MUST_CHECK spw_status description_program(kernel_description *self, device *device, unsigned cut,
                                          unsigned variant, const program **result);

/* The index of the parameter with this name, or `parameter_count`. */
size_t description_find(const kernel_description *self, const char *name);
/* Appends a guess at what the unknown `name` meant, and a list of the parameters. */
void description_suggest(const kernel_description *self, const char *name, text *advice);

/* The type in which copies of an accumulator can be combined, or SPW_TYPE_STRUCT if only the kernel
 * knows how to combine them. */
spw_type description_accumulator_type(const kernel_description *self, size_t parameter);

/* Whether a launch that was checked against one description may run the code of the other. */
bool descriptions_agree(const kernel_description *a, const kernel_description *b);

#endif
