/* Writing what inference finds as a declaration that a user can paste above the kernel. */
#ifndef SPW_INFERENCE_DECLARATION_H
#define SPW_INFERENCE_DECLARATION_H

#include "inference/inference.h"

/* Appends lines of comments, as spw_infer describes them. Any argument of the request may be
 * missing, and its declared model is ignored. */
MUST_CHECK spw_status inference_declare(const inference *self, const inference_request *request,
                                        text *out);

#endif
