/* Findings in the user's terms. */
#ifndef SPW_VERIFY_WORDING_H
#define SPW_VERIFY_WORDING_H

#include "verify/checks.h"

/* Both append. */
void word_finding(const finding *found, const call *call, text *out);
void word_groups(span groups, text *out);

#endif
