/* What helps to tell why an access lies outside its array. It has a header of its own, since the
 * command chooses fixes too, and knows nothing else of the analysis. */
#ifndef SPW_ANALYSIS_STRAY_SIGNS_H
#define SPW_ANALYSIS_STRAY_SIGNS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct stray_signs {
    uint64_t reach;      /* the bytes from the pointer on that the launch would need */
    unsigned unguarded;  /* a bit for each dimension in which further work-items would go further */
    bool is_conditional; /* some work-items of a wider launch would be turned away */
    bool is_shifted;     /* it would stay inside without the constant that is added to its index */
    bool is_per_group;   /* each group has one address for it, or one work-item */
    bool overflows;      /* an index of 32 bits or fewer wraps round on the way to it */
} stray_signs;

#endif
