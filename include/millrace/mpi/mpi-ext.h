/* What millrace offers beyond the MPI standard, under the names that Open MPI gave it. */
#ifndef MILLRACE_MPI_EXT_H
#define MILLRACE_MPI_EXT_H

#include "mpi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Says that MPIX_Query_cuda_support exists. Only that can tell whether this machine has CUDA. */
#define MPIX_CUDA_AWARE_SUPPORT 1 /* NOLINT(modernize-macro-to-enum) */

/* 1 if buffers may be in CUDA memory: the library was built with CUDA, and finds a driver.
 * It may be called before MPI_Init. */
/* NOLINTNEXTLINE(readability-identifier-naming) */
__attribute__((visibility("default"))) int MPIX_Query_cuda_support(void);

#ifdef __cplusplus
}
#endif

#endif
