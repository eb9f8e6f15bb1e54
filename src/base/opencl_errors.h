/* The names of OpenCL's error codes, for the messages of the library and of the interposer. */
#ifndef SPW_BASE_OPENCL_ERRORS_H
#define SPW_BASE_OPENCL_ERRORS_H

/* Gives `otherwise` for a code that has no known name. */
const char *opencl_error_name(int code, const char *otherwise);

#endif
