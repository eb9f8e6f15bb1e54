/* Shared virtual memory, which is counted and never moves. */
#ifndef SPW_INTERPOSE_SPILL_SVM_H
#define SPW_INTERPOSE_SPILL_SVM_H

#include "interpose/spill/ledger.h"

/* The allocation that holds this address, or NULL. */
allocation *svm_find(const void *address);

/* Takes the lock itself. */
bool is_svm(const void *address);

#endif
