#ifndef HEADER_H
#define HEADER_H
#include "header.h"
typedef float real;
#define AT(x) ((x)*N)
#endif
