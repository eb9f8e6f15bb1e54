/* The ledger and spilling. Each part puts its calls into the table. */
#ifndef SPW_INTERPOSE_SPILL_INSTALL_H
#define SPW_INTERPOSE_SPILL_INSTALL_H

#include "interpose/opencl/opencl.h"

void pools_install(cl_icd_dispatch *table);
void queues_install(cl_icd_dispatch *table);
void buffers_install(cl_icd_dispatch *table);
void objects_install(cl_icd_dispatch *table);
void images_install(cl_icd_dispatch *table);
void svm_install(cl_icd_dispatch *table);
void transfers_install(cl_icd_dispatch *table);
void kernels_install(cl_icd_dispatch *table);
/* Wraps the commands that the parts above have installed. */
void user_events_install(cl_icd_dispatch *table);
void extensions_install(cl_icd_dispatch *table);

static inline void spill_install(cl_icd_dispatch *table) {
    pools_install(table);
    queues_install(table);
    buffers_install(table);
    objects_install(table);
    images_install(table);
    svm_install(table);
    transfers_install(table);
    kernels_install(table);
    user_events_install(table);
    extensions_install(table);
}

#endif
