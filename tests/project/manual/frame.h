/* What the frames around the manual's fragments of C share. */
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>

static void must(spw_status status) {
    if (status != SPW_OK) {
        fprintf(stderr, "%s\n", spw_error_message());
        exit(EXIT_FAILURE);
    }
}
