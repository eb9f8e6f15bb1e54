/* What the examiner tells the doctor: a line each, of a letter and fields that follow tabs. */
#ifndef SPW_INSPECT_ANSWERS_H
#define SPW_INSPECT_ANSWERS_H

enum {
    ANSWER_FINDING = 'F', /* message, and a fix unless it is no problem */
    ANSWER_DEVICE = 'D',  /* id, name, and for a GPU its vendor's number */
    ANSWER_END = 'E'      /* the examiner lived to the end */
};

/* The witness sets this variable when it is loaded. */
#define WITNESS_VARIABLE "SPILLWAY_LAYER_WITNESSED"

#endif
