/* What all memory objects share. */
#ifndef SPW_INTERPOSE_SPILL_OBJECTS_H
#define SPW_INTERPOSE_SPILL_OBJECTS_H

#include "interpose/spill/ledger.h"

/* Counts an object that can never move, and returns it. Takes the lock itself. */
cl_mem adopt(cl_mem object, pin_reason reason);

#endif
