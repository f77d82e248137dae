/* MPI on millrace, with the types and constants of the MPI 5.0 standard ABI.
 * Every function declared here is implemented; docs/mpi.md has the limits. */
#ifndef MILLRACE_MPI_H
#define MILLRACE_MPI_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif

/* Programs test for these with #if. NOLINTBEGIN(modernize-macro-to-enum) */
#define MPI_VERSION 5
#define MPI_SUBVERSION 0
#define MPI_ABI_VERSION 1
#define MPI_ABI_SUBVERSION 0

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;

typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;

typedef struct MPI_ABI_Comm* MPI_Comm;
typedef struct MPI_ABI_Datatype* MPI_Datatype;
typedef struct MPI_ABI_Errhandler* MPI_Errhandler;
typedef struct MPI_ABI_Group* MPI_Group;
typedef struct MPI_ABI_Info* MPI_Info;
typedef struct MPI_ABI_Message* MPI_Message;
typedef struct MPI_ABI_Op* MPI_Op;
typedef struct MPI_ABI_Request* MPI_Request;

typedef void MPI_User_function(void* in, void* inout, int* count, MPI_Datatype* type);
typedef void MPI_Comm_errhandler_function(MPI_Comm* comm, int* code, ...);
typedef int MPI_Comm_copy_attr_function(MPI_Comm comm, int keyval, void* extra, void* value,
                                        void* copy, int* flag);
typedef int MPI_Comm_delete_attr_function(MPI_Comm comm, int keyval, void* value, void* extra);
typedef int MPI_Grequest_query_function(void* extra, MPI_Status* status);
typedef int MPI_Grequest_free_function(void* extra);
typedef int MPI_Grequest_cancel_function(void* extra, int complete);

/* Predefined handles */
#define MPI_COMM_NULL ((MPI_Comm)0x100)
#define MPI_COMM_WORLD ((MPI_Comm)0x101)
#define MPI_COMM_SELF ((MPI_Comm)0x102)
#define MPI_GROUP_NULL ((MPI_Group)0x108)
#define MPI_GROUP_EMPTY ((MPI_Group)0x109)
#define MPI_MESSAGE_NULL ((MPI_Message)0x128)
#define MPI_MESSAGE_NO_PROC ((MPI_Message)0x129)
#define MPI_INFO_NULL ((MPI_Info)0x130)
#define MPI_INFO_ENV ((MPI_Info)0x131)
#define MPI_ERRHANDLER_NULL ((MPI_Errhandler)0x140)
#define MPI_ERRORS_ARE_FATAL ((MPI_Errhandler)0x141)
#define MPI_ERRORS_ABORT ((MPI_Errhandler)0x142)
#define MPI_ERRORS_RETURN ((MPI_Errhandler)0x143)
#define MPI_REQUEST_NULL ((MPI_Request)0x180)

/* Operations */
#define MPI_OP_NULL ((MPI_Op)0x20)
#define MPI_SUM ((MPI_Op)0x21)
#define MPI_MIN ((MPI_Op)0x22)
#define MPI_MAX ((MPI_Op)0x23)
#define MPI_PROD ((MPI_Op)0x24)
#define MPI_BAND ((MPI_Op)0x28)
#define MPI_BOR ((MPI_Op)0x29)
#define MPI_BXOR ((MPI_Op)0x2a)
#define MPI_LAND ((MPI_Op)0x30)
#define MPI_LOR ((MPI_Op)0x31)
#define MPI_LXOR ((MPI_Op)0x32)
#define MPI_MINLOC ((MPI_Op)0x38)
#define MPI_MAXLOC ((MPI_Op)0x39)

/* Datatypes of C and C++ */
#define MPI_DATATYPE_NULL ((MPI_Datatype)0x200)
#define MPI_BYTE ((MPI_Datatype)0x247)
#define MPI_PACKED ((MPI_Datatype)0x207)
#define MPI_CHAR ((MPI_Datatype)0x243)
#define MPI_WCHAR ((MPI_Datatype)0x23c)
#define MPI_SIGNED_CHAR ((MPI_Datatype)0x244)
#define MPI_SHORT ((MPI_Datatype)0x208)
#define MPI_INT ((MPI_Datatype)0x209)
#define MPI_LONG ((MPI_Datatype)0x20a)
#define MPI_LONG_LONG ((MPI_Datatype)0x20b)
#define MPI_UNSIGNED_CHAR ((MPI_Datatype)0x245)
#define MPI_UNSIGNED_SHORT ((MPI_Datatype)0x20c)
#define MPI_UNSIGNED ((MPI_Datatype)0x20d)
#define MPI_UNSIGNED_LONG ((MPI_Datatype)0x20e)
#define MPI_UNSIGNED_LONG_LONG ((MPI_Datatype)0x20f)
#define MPI_INT8_T ((MPI_Datatype)0x240)
#define MPI_INT16_T ((MPI_Datatype)0x248)
#define MPI_INT32_T ((MPI_Datatype)0x250)
#define MPI_INT64_T ((MPI_Datatype)0x258)
#define MPI_UINT8_T ((MPI_Datatype)0x241)
#define MPI_UINT16_T ((MPI_Datatype)0x249)
#define MPI_UINT32_T ((MPI_Datatype)0x251)
#define MPI_UINT64_T ((MPI_Datatype)0x259)
#define MPI_AINT ((MPI_Datatype)0x201)
#define MPI_COUNT ((MPI_Datatype)0x202)
#define MPI_OFFSET ((MPI_Datatype)0x203)
#define MPI_C_BOOL ((MPI_Datatype)0x238)
#define MPI_CXX_BOOL ((MPI_Datatype)0x239)
#define MPI_FLOAT ((MPI_Datatype)0x210)
#define MPI_DOUBLE ((MPI_Datatype)0x214)
#define MPI_LONG_DOUBLE ((MPI_Datatype)0x220)
#define MPI_C_FLOAT_COMPLEX ((MPI_Datatype)0x212)
#define MPI_C_DOUBLE_COMPLEX ((MPI_Datatype)0x216)
#define MPI_C_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x224)
#define MPI_CXX_FLOAT_COMPLEX ((MPI_Datatype)0x213)
#define MPI_CXX_DOUBLE_COMPLEX ((MPI_Datatype)0x217)
#define MPI_CXX_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x225)
#define MPI_SHORT_INT ((MPI_Datatype)0x22c)
#define MPI_2INT ((MPI_Datatype)0x22b)
#define MPI_LONG_INT ((MPI_Datatype)0x22a)
#define MPI_FLOAT_INT ((MPI_Datatype)0x228)
#define MPI_DOUBLE_INT ((MPI_Datatype)0x229)
#define MPI_LONG_DOUBLE_INT ((MPI_Datatype)0x22d)
#define MPI_LONG_LONG_INT MPI_LONG_LONG
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX

/* Datatypes of Fortran, whose default INTEGER, REAL and LOGICAL are taken to have four bytes */
#define MPI_CHARACTER ((MPI_Datatype)0x21e)
#define MPI_LOGICAL ((MPI_Datatype)0x218)
#define MPI_INTEGER ((MPI_Datatype)0x219)
#define MPI_INTEGER1 ((MPI_Datatype)0x2c1)
#define MPI_INTEGER2 ((MPI_Datatype)0x2c9)
#define MPI_INTEGER4 ((MPI_Datatype)0x2d1)
#define MPI_INTEGER8 ((MPI_Datatype)0x2d9)
#define MPI_REAL ((MPI_Datatype)0x21a)
#define MPI_REAL4 ((MPI_Datatype)0x2d2)
#define MPI_REAL8 ((MPI_Datatype)0x2da)
#define MPI_DOUBLE_PRECISION ((MPI_Datatype)0x21c)
#define MPI_COMPLEX ((MPI_Datatype)0x21b)
#define MPI_COMPLEX8 ((MPI_Datatype)0x2db)
#define MPI_COMPLEX16 ((MPI_Datatype)0x2e3)
#define MPI_DOUBLE_COMPLEX ((MPI_Datatype)0x21d)
#define MPI_2INTEGER ((MPI_Datatype)0x232)
#define MPI_2REAL ((MPI_Datatype)0x230)
#define MPI_2DOUBLE_PRECISION ((MPI_Datatype)0x231)

/* Special arguments */
#define MPI_ANY_SOURCE (-1)
#define MPI_ANY_TAG (-2)
#define MPI_PROC_NULL (-3)
#define MPI_ROOT (-4)
#define MPI_UNDEFINED (-32766)
#define MPI_BOTTOM ((void*)0)
#define MPI_IN_PLACE ((void*)1)
#define MPI_BUFFER_AUTOMATIC ((void*)2)
#define MPI_STATUS_IGNORE ((MPI_Status*)0)
#define MPI_STATUSES_IGNORE ((MPI_Status*)0)
#define MPI_COMM_NULL_COPY_FN ((MPI_Comm_copy_attr_function*)0)
#define MPI_COMM_DUP_FN ((MPI_Comm_copy_attr_function*)1)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Comm_delete_attr_function*)0)

/* Sizes */
#define MPI_BSEND_OVERHEAD 512
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_INFO_KEY 256
#define MPI_MAX_INFO_VAL 1024
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_MAX_OBJECT_NAME 128
#define MPI_MAX_PROCESSOR_NAME 256

/* Levels of thread support */
#define MPI_THREAD_SINGLE 0
#define MPI_THREAD_FUNNELED 1024
#define MPI_THREAD_SERIALIZED 2048
#define MPI_THREAD_MULTIPLE 4096

/* How a datatype was made */
#define MPI_ORDER_C 12
#define MPI_ORDER_FORTRAN 15
#define MPI_COMBINER_NAMED 101
#define MPI_COMBINER_DUP 102
#define MPI_COMBINER_CONTIGUOUS 103
#define MPI_COMBINER_VECTOR 104
#define MPI_COMBINER_HVECTOR 105
#define MPI_COMBINER_INDEXED 106
#define MPI_COMBINER_HINDEXED 107
#define MPI_COMBINER_INDEXED_BLOCK 108
#define MPI_COMBINER_HINDEXED_BLOCK 109
#define MPI_COMBINER_STRUCT 110
#define MPI_COMBINER_SUBARRAY 111
#define MPI_COMBINER_DARRAY 112
#define MPI_COMBINER_RESIZED 116

/* Comparisons, topologies and kinds of split */
#define MPI_IDENT 201
#define MPI_CONGRUENT 202
#define MPI_SIMILAR 203
#define MPI_UNEQUAL 204
#define MPI_CART 211
#define MPI_GRAPH 212
#define MPI_DIST_GRAPH 213
#define MPI_COMM_TYPE_SHARED 221
#define MPI_COMM_TYPE_HW_UNGUIDED 222
#define MPI_COMM_TYPE_HW_GUIDED 223
#define MPI_COMM_TYPE_RESOURCE_GUIDED 224

/* Attribute keys */
#define MPI_KEYVAL_INVALID 0
#define MPI_TAG_UB 501
#define MPI_IO 502
#define MPI_HOST 503
#define MPI_WTIME_IS_GLOBAL 504
#define MPI_APPNUM 505
#define MPI_LASTUSEDCODE 506
#define MPI_UNIVERSE_SIZE 507

/* Error classes */
#define MPI_SUCCESS 0
#define MPI_ERR_BUFFER 1
#define MPI_ERR_COUNT 2
#define MPI_ERR_TYPE 3
#define MPI_ERR_TAG 4
#define MPI_ERR_COMM 5
#define MPI_ERR_RANK 6
#define MPI_ERR_REQUEST 7
#define MPI_ERR_ROOT 8
#define MPI_ERR_GROUP 9
#define MPI_ERR_OP 10
#define MPI_ERR_TOPOLOGY 11
#define MPI_ERR_DIMS 12
#define MPI_ERR_ARG 13
#define MPI_ERR_UNKNOWN 14
#define MPI_ERR_TRUNCATE 15
#define MPI_ERR_OTHER 16
#define MPI_ERR_INTERN 17
#define MPI_ERR_PENDING 18
#define MPI_ERR_IN_STATUS 19
#define MPI_ERR_ACCESS 20
#define MPI_ERR_AMODE 21
#define MPI_ERR_ASSERT 22
#define MPI_ERR_BAD_FILE 23
#define MPI_ERR_BASE 24
#define MPI_ERR_CONVERSION 25
#define MPI_ERR_DISP 26
#define MPI_ERR_DUP_DATAREP 27
#define MPI_ERR_FILE_EXISTS 28
#define MPI_ERR_FILE_IN_USE 29
#define MPI_ERR_FILE 30
#define MPI_ERR_INFO_KEY 31
#define MPI_ERR_INFO_NOKEY 32
#define MPI_ERR_INFO_VALUE 33
#define MPI_ERR_INFO 34
#define MPI_ERR_IO 35
#define MPI_ERR_KEYVAL 36
#define MPI_ERR_LOCKTYPE 37
#define MPI_ERR_NAME 38
#define MPI_ERR_NO_MEM 39
#define MPI_ERR_NOT_SAME 40
#define MPI_ERR_NO_SPACE 41
#define MPI_ERR_NO_SUCH_FILE 42
#define MPI_ERR_PORT 43
#define MPI_ERR_QUOTA 44
#define MPI_ERR_READ_ONLY 45
#define MPI_ERR_RMA_ATTACH 46
#define MPI_ERR_RMA_CONFLICT 47
#define MPI_ERR_RMA_RANGE 48
#define MPI_ERR_RMA_SHARED 49
#define MPI_ERR_RMA_SYNC 50
#define MPI_ERR_SERVICE 51
#define MPI_ERR_SIZE 52
#define MPI_ERR_SPAWN 53
#define MPI_ERR_UNSUPPORTED_DATAREP 54
#define MPI_ERR_UNSUPPORTED_OPERATION 55
#define MPI_ERR_WIN 56
#define MPI_ERR_RMA_FLAVOR 57
#define MPI_ERR_PROC_ABORTED 58
#define MPI_ERR_VALUE_TOO_LARGE 59
#define MPI_ERR_SESSION 60
#define MPI_ERR_ERRHANDLER 61
#define MPI_ERR_ABI 62
#define MPI_ERR_LASTCODE 16383

/* No function here takes these. Programs name them in files that they share with variants which use
 * more of MPI. */
typedef struct MPI_ABI_File* MPI_File;
typedef struct MPI_ABI_Session* MPI_Session;
typedef struct MPI_ABI_Win* MPI_Win;
#define MPI_FILE_NULL ((MPI_File)0x118)
#define MPI_SESSION_NULL ((MPI_Session)0x120)
#define MPI_WIN_NULL ((MPI_Win)0x110)
#define MPI_REPLACE ((MPI_Op)0x3c)
#define MPI_NO_OP ((MPI_Op)0x3d)
#define MPI_UNWEIGHTED ((int*)10)
#define MPI_WEIGHTS_EMPTY ((int*)11)
#define MPI_LOCK_EXCLUSIVE 301
#define MPI_LOCK_SHARED 302
#define MPI_MODE_NOCHECK 1024
#define MPI_MODE_NOPRECEDE 2048
#define MPI_MODE_NOPUT 4096
#define MPI_MODE_NOSTORE 8192
#define MPI_MODE_NOSUCCEED 16384
#define MPI_WIN_BASE 601
#define MPI_WIN_DISP_UNIT 602
#define MPI_WIN_SIZE 603
#define MPI_WIN_CREATE_FLAVOR 604
#define MPI_WIN_MODEL 605
#define MPI_WIN_FLAVOR_CREATE 311
#define MPI_WIN_FLAVOR_ALLOCATE 312
#define MPI_WIN_FLAVOR_DYNAMIC 313
#define MPI_WIN_FLAVOR_SHARED 314
#define MPI_WIN_UNIFIED 321
#define MPI_WIN_SEPARATE 322
#define MPI_MAX_PSET_NAME_LEN 1024
/* NOLINTEND(modernize-macro-to-enum) */

/* Each function has a second name, PMPI_..., for a profiler that defines the first to call. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define MILLRACE_MPI(result, name, parameters)                     \
    __attribute__((visibility("default"))) result name parameters; \
    __attribute__((visibility("default"))) result P##name parameters
/* NOLINTEND(bugprone-macro-parentheses) */

/* Environment */
MILLRACE_MPI(int, MPI_Init, (int* argc, char*** argv));
MILLRACE_MPI(int, MPI_Init_thread, (int* argc, char*** argv, int required, int* provided));
MILLRACE_MPI(int, MPI_Initialized, (int* flag));
MILLRACE_MPI(int, MPI_Finalize, (void));
MILLRACE_MPI(int, MPI_Finalized, (int* flag));
MILLRACE_MPI(int, MPI_Abort, (MPI_Comm comm, int code));
MILLRACE_MPI(int, MPI_Query_thread, (int* provided));
MILLRACE_MPI(int, MPI_Is_thread_main, (int* flag));
MILLRACE_MPI(int, MPI_Get_version, (int* version, int* subversion));
MILLRACE_MPI(int, MPI_Abi_get_version, (int* version, int* subversion));
MILLRACE_MPI(int, MPI_Get_library_version, (char* text, int* length));
MILLRACE_MPI(int, MPI_Get_processor_name, (char* name, int* length));
MILLRACE_MPI(double, MPI_Wtime, (void));
MILLRACE_MPI(double, MPI_Wtick, (void));
MILLRACE_MPI(int, MPI_Pcontrol, (int level, ...));
MILLRACE_MPI(int, MPI_Alloc_mem, (MPI_Aint size, MPI_Info info, void* result));
MILLRACE_MPI(int, MPI_Free_mem, (void* base));

/* Errors */
MILLRACE_MPI(int, MPI_Error_class, (int code, int* result));
MILLRACE_MPI(int, MPI_Error_string, (int code, char* text, int* length));
MILLRACE_MPI(int, MPI_Comm_create_errhandler,
             (MPI_Comm_errhandler_function * function, MPI_Errhandler* handler));
MILLRACE_MPI(int, MPI_Comm_set_errhandler, (MPI_Comm comm, MPI_Errhandler handler));
MILLRACE_MPI(int, MPI_Comm_get_errhandler, (MPI_Comm comm, MPI_Errhandler* handler));
MILLRACE_MPI(int, MPI_Comm_call_errhandler, (MPI_Comm comm, int code));
MILLRACE_MPI(int, MPI_Errhandler_free, (MPI_Errhandler * handler));

/* Info objects */
MILLRACE_MPI(int, MPI_Info_create, (MPI_Info * info));
MILLRACE_MPI(int, MPI_Info_dup, (MPI_Info info, MPI_Info* made));
MILLRACE_MPI(int, MPI_Info_free, (MPI_Info * info));
MILLRACE_MPI(int, MPI_Info_set, (MPI_Info info, const char* key, const char* value));
MILLRACE_MPI(int, MPI_Info_delete, (MPI_Info info, const char* key));
MILLRACE_MPI(int, MPI_Info_get,
             (MPI_Info info, const char* key, int length, char* value, int* flag));
MILLRACE_MPI(int, MPI_Info_get_string,
             (MPI_Info info, const char* key, int* room, char* value, int* flag));
MILLRACE_MPI(int, MPI_Info_get_valuelen, (MPI_Info info, const char* key, int* length, int* flag));
MILLRACE_MPI(int, MPI_Info_get_nkeys, (MPI_Info info, int* count));
MILLRACE_MPI(int, MPI_Info_get_nthkey, (MPI_Info info, int index, char* key));

/* Sending and receiving */
MILLRACE_MPI(int, MPI_Send,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Send_c,
             (const void* buf, MPI_Count count, MPI_Datatype type, int dest, int tag,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Ssend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Rsend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Bsend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Recv,
             (void* buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Status* status));
MILLRACE_MPI(int, MPI_Recv_c,
             (void* buf, MPI_Count count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Status* status));
MILLRACE_MPI(int, MPI_Isend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Isend_c,
             (const void* buf, MPI_Count count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Issend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Irsend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Ibsend,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Irecv,
             (void* buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Irecv_c,
             (void* buf, MPI_Count count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Send_init,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Ssend_init,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Rsend_init,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Bsend_init,
             (const void* buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Recv_init,
             (void* buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Request* request));
MILLRACE_MPI(int, MPI_Start, (MPI_Request * request));
MILLRACE_MPI(int, MPI_Startall, (int count, MPI_Request requests[]));
MILLRACE_MPI(int, MPI_Sendrecv,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag,
              void* recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag,
              MPI_Comm comm, MPI_Status* status));
MILLRACE_MPI(int, MPI_Sendrecv_replace,
             (void* buf, int count, MPI_Datatype type, int dest, int sendtag, int source,
              int recvtag, MPI_Comm comm, MPI_Status* status));
MILLRACE_MPI(int, MPI_Isendrecv,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag,
              void* recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag,
              MPI_Comm comm, MPI_Request* request));
MILLRACE_MPI(int, MPI_Isendrecv_replace,
             (void* buf, int count, MPI_Datatype type, int dest, int sendtag, int source,
              int recvtag, MPI_Comm comm, MPI_Request* request));
MILLRACE_MPI(int, MPI_Buffer_attach, (void* buffer, int size));
MILLRACE_MPI(int, MPI_Buffer_detach, (void* buffer, int* size));
MILLRACE_MPI(int, MPI_Buffer_flush, (void));

/* Probing */
MILLRACE_MPI(int, MPI_Probe, (int source, int tag, MPI_Comm comm, MPI_Status* status));
MILLRACE_MPI(int, MPI_Iprobe, (int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status));
MILLRACE_MPI(int, MPI_Mprobe,
             (int source, int tag, MPI_Comm comm, MPI_Message* message, MPI_Status* status));
MILLRACE_MPI(int, MPI_Improbe,
             (int source, int tag, MPI_Comm comm, int* flag, MPI_Message* message,
              MPI_Status* status));
MILLRACE_MPI(int, MPI_Mrecv,
             (void* buf, int count, MPI_Datatype type, MPI_Message* message, MPI_Status* status));
MILLRACE_MPI(int, MPI_Imrecv,
             (void* buf, int count, MPI_Datatype type, MPI_Message* message, MPI_Request* request));

/* Requests */
MILLRACE_MPI(int, MPI_Wait, (MPI_Request * request, MPI_Status* status));
MILLRACE_MPI(int, MPI_Waitall, (int count, MPI_Request requests[], MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Waitany, (int count, MPI_Request requests[], int* index, MPI_Status* status));
MILLRACE_MPI(int, MPI_Waitsome,
             (int count, MPI_Request requests[], int* completed, int indices[],
              MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Test, (MPI_Request * request, int* flag, MPI_Status* status));
MILLRACE_MPI(int, MPI_Testall,
             (int count, MPI_Request requests[], int* flag, MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Testany,
             (int count, MPI_Request requests[], int* index, int* flag, MPI_Status* status));
MILLRACE_MPI(int, MPI_Testsome,
             (int count, MPI_Request requests[], int* completed, int indices[],
              MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Request_get_status, (MPI_Request request, int* flag, MPI_Status* status));
MILLRACE_MPI(int, MPI_Request_get_status_all,
             (int count, const MPI_Request requests[], int* flag, MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Request_get_status_any,
             (int count, const MPI_Request requests[], int* index, int* flag, MPI_Status* status));
MILLRACE_MPI(int, MPI_Request_get_status_some,
             (int count, const MPI_Request requests[], int* completed, int indices[],
              MPI_Status* statuses));
MILLRACE_MPI(int, MPI_Request_free, (MPI_Request * request));
MILLRACE_MPI(int, MPI_Cancel, (MPI_Request * request));
MILLRACE_MPI(int, MPI_Grequest_start,
             (MPI_Grequest_query_function * query, MPI_Grequest_free_function* release,
              MPI_Grequest_cancel_function* cancel, void* extra, MPI_Request* request));
MILLRACE_MPI(int, MPI_Grequest_complete, (MPI_Request request));

/* Statuses */
MILLRACE_MPI(int, MPI_Get_count, (const MPI_Status* status, MPI_Datatype type, int* count));
MILLRACE_MPI(int, MPI_Get_count_c, (const MPI_Status* status, MPI_Datatype type, MPI_Count* count));
MILLRACE_MPI(int, MPI_Get_elements, (const MPI_Status* status, MPI_Datatype type, int* count));
MILLRACE_MPI(int, MPI_Get_elements_c,
             (const MPI_Status* status, MPI_Datatype type, MPI_Count* count));
MILLRACE_MPI(int, MPI_Get_elements_x,
             (const MPI_Status* status, MPI_Datatype type, MPI_Count* count));
MILLRACE_MPI(int, MPI_Test_cancelled, (const MPI_Status* status, int* flag));
MILLRACE_MPI(int, MPI_Status_set_elements, (MPI_Status * status, MPI_Datatype type, int count));
MILLRACE_MPI(int, MPI_Status_set_elements_x,
             (MPI_Status * status, MPI_Datatype type, MPI_Count count));
MILLRACE_MPI(int, MPI_Status_set_cancelled, (MPI_Status * status, int flag));

/* Datatypes */
MILLRACE_MPI(int, MPI_Type_contiguous, (int count, MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_vector,
             (int count, int length, int stride, MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_hvector,
             (int count, int length, MPI_Aint stride, MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_indexed,
             (int count, const int lengths[], const int displs[], MPI_Datatype old,
              MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_hindexed,
             (int count, const int lengths[], const MPI_Aint displs[], MPI_Datatype old,
              MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_indexed_block,
             (int count, int length, const int displs[], MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_hindexed_block,
             (int count, int length, const MPI_Aint displs[], MPI_Datatype old,
              MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_struct,
             (int count, const int lengths[], const MPI_Aint displs[], const MPI_Datatype types[],
              MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_subarray,
             (int ndims, const int sizes[], const int subsizes[], const int starts[], int order,
              MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_create_resized,
             (MPI_Datatype old, MPI_Aint lb, MPI_Aint extent, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_dup, (MPI_Datatype old, MPI_Datatype* made));
MILLRACE_MPI(int, MPI_Type_commit, (MPI_Datatype * type));
MILLRACE_MPI(int, MPI_Type_free, (MPI_Datatype * type));
MILLRACE_MPI(int, MPI_Type_size, (MPI_Datatype type, int* size));
MILLRACE_MPI(int, MPI_Type_size_c, (MPI_Datatype type, MPI_Count* size));
MILLRACE_MPI(int, MPI_Type_size_x, (MPI_Datatype type, MPI_Count* size));
MILLRACE_MPI(int, MPI_Type_get_extent, (MPI_Datatype type, MPI_Aint* lb, MPI_Aint* extent));
MILLRACE_MPI(int, MPI_Type_get_true_extent, (MPI_Datatype type, MPI_Aint* lb, MPI_Aint* extent));
MILLRACE_MPI(int, MPI_Type_get_envelope,
             (MPI_Datatype type, int* integers, int* addresses, int* types, int* combiner));
MILLRACE_MPI(int, MPI_Type_get_contents,
             (MPI_Datatype type, int most_integers, int most_addresses, int most_types,
              int integers[], MPI_Aint addresses[], MPI_Datatype types[]));
MILLRACE_MPI(int, MPI_Type_get_name, (MPI_Datatype type, char* name, int* length));
MILLRACE_MPI(int, MPI_Type_set_name, (MPI_Datatype type, const char* name));
MILLRACE_MPI(int, MPI_Get_address, (const void* location, MPI_Aint* address));
MILLRACE_MPI(MPI_Aint, MPI_Aint_add, (MPI_Aint base, MPI_Aint distance));
MILLRACE_MPI(MPI_Aint, MPI_Aint_diff, (MPI_Aint first, MPI_Aint second));
MILLRACE_MPI(int, MPI_Pack,
             (const void* buf, int count, MPI_Datatype type, void* packed, int size, int* position,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Unpack,
             (const void* packed, int size, int* position, void* buf, int count, MPI_Datatype type,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Pack_size, (int count, MPI_Datatype type, MPI_Comm comm, int* size));

/* Collectives */
MILLRACE_MPI(int, MPI_Barrier, (MPI_Comm comm));
MILLRACE_MPI(int, MPI_Bcast, (void* buf, int count, MPI_Datatype type, int root, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Gather,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Gatherv,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              const int recvcounts[], const int recvdispls[], MPI_Datatype recvtype, int root,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Scatter,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Scatterv,
             (const void* sendbuf, const int sendcounts[], const int senddispls[],
              MPI_Datatype sendtype, void* recvbuf, int recvcount, MPI_Datatype recvtype, int root,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Allgather,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Allgatherv,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              const int recvcounts[], const int recvdispls[], MPI_Datatype recvtype,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Alltoall,
             (const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
              int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Alltoallv,
             (const void* sendbuf, const int sendcounts[], const int senddispls[],
              MPI_Datatype sendtype, void* recvbuf, const int recvcounts[], const int recvdispls[],
              MPI_Datatype recvtype, MPI_Comm comm));
MILLRACE_MPI(int, MPI_Alltoallw,
             (const void* sendbuf, const int sendcounts[], const int senddispls[],
              const MPI_Datatype sendtypes[], void* recvbuf, const int recvcounts[],
              const int recvdispls[], const MPI_Datatype recvtypes[], MPI_Comm comm));

/* Reductions */
MILLRACE_MPI(int, MPI_Reduce,
             (const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op, int root,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Allreduce,
             (const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Reduce_scatter,
             (const void* sendbuf, void* recvbuf, const int counts[], MPI_Datatype type, MPI_Op op,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Reduce_scatter_block,
             (const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Scan,
             (const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Exscan,
             (const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
              MPI_Comm comm));
MILLRACE_MPI(int, MPI_Reduce_local,
             (const void* in, void* inout, int count, MPI_Datatype type, MPI_Op op));
MILLRACE_MPI(int, MPI_Op_create, (MPI_User_function * function, int commutes, MPI_Op* op));
MILLRACE_MPI(int, MPI_Op_commutative, (MPI_Op op, int* commutes));
MILLRACE_MPI(int, MPI_Op_free, (MPI_Op * op));

/* Communicators */
MILLRACE_MPI(int, MPI_Comm_rank, (MPI_Comm comm, int* rank));
MILLRACE_MPI(int, MPI_Comm_size, (MPI_Comm comm, int* size));
MILLRACE_MPI(int, MPI_Comm_compare, (MPI_Comm first, MPI_Comm second, int* result));
MILLRACE_MPI(int, MPI_Comm_dup, (MPI_Comm comm, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_split_type,
             (MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_free, (MPI_Comm * comm));
MILLRACE_MPI(int, MPI_Comm_get_name, (MPI_Comm comm, char* name, int* length));
MILLRACE_MPI(int, MPI_Comm_set_name, (MPI_Comm comm, const char* name));
MILLRACE_MPI(int, MPI_Comm_create_keyval,
             (MPI_Comm_copy_attr_function * copy, MPI_Comm_delete_attr_function* release,
              int* keyval, void* extra));
MILLRACE_MPI(int, MPI_Comm_free_keyval, (int* keyval));
MILLRACE_MPI(int, MPI_Comm_get_attr, (MPI_Comm comm, int keyval, void* value, int* flag));
MILLRACE_MPI(int, MPI_Comm_set_attr, (MPI_Comm comm, int keyval, void* value));
MILLRACE_MPI(int, MPI_Comm_delete_attr, (MPI_Comm comm, int keyval));
MILLRACE_MPI(int, MPI_Intercomm_create,
             (MPI_Comm local, int local_leader, MPI_Comm bridge, int remote_leader, int tag,
              MPI_Comm* made));
MILLRACE_MPI(int, MPI_Intercomm_merge, (MPI_Comm comm, int high, MPI_Comm* made));
MILLRACE_MPI(int, MPI_Comm_test_inter, (MPI_Comm comm, int* flag));
MILLRACE_MPI(int, MPI_Comm_remote_size, (MPI_Comm comm, int* size));

/* Groups */
MILLRACE_MPI(int, MPI_Comm_group, (MPI_Comm comm, MPI_Group* made));
MILLRACE_MPI(int, MPI_Comm_remote_group, (MPI_Comm comm, MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_size, (MPI_Group group, int* size));
MILLRACE_MPI(int, MPI_Group_rank, (MPI_Group group, int* rank));
MILLRACE_MPI(int, MPI_Group_translate_ranks,
             (MPI_Group from, int count, const int ranks[], MPI_Group to, int translated[]));
MILLRACE_MPI(int, MPI_Group_compare, (MPI_Group first, MPI_Group second, int* result));
MILLRACE_MPI(int, MPI_Group_incl, (MPI_Group group, int count, const int ranks[], MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_excl, (MPI_Group group, int count, const int ranks[], MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_range_incl,
             (MPI_Group group, int count, int ranges[][3], MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_range_excl,
             (MPI_Group group, int count, int ranges[][3], MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_union, (MPI_Group first, MPI_Group second, MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_intersection, (MPI_Group first, MPI_Group second, MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_difference, (MPI_Group first, MPI_Group second, MPI_Group* made));
MILLRACE_MPI(int, MPI_Group_free, (MPI_Group * group));

/* Cartesian topologies */
MILLRACE_MPI(int, MPI_Dims_create, (int ranks, int ndims, int dims[]));
MILLRACE_MPI(int, MPI_Cart_create,
             (MPI_Comm comm, int ndims, const int dims[], const int periods[], int reorder,
              MPI_Comm* made));
MILLRACE_MPI(int, MPI_Cart_sub, (MPI_Comm comm, const int kept[], MPI_Comm* made));
MILLRACE_MPI(int, MPI_Topo_test, (MPI_Comm comm, int* kind));
MILLRACE_MPI(int, MPI_Cartdim_get, (MPI_Comm comm, int* ndims));
MILLRACE_MPI(int, MPI_Cart_get, (MPI_Comm comm, int room, int dims[], int periods[], int coords[]));
MILLRACE_MPI(int, MPI_Cart_rank, (MPI_Comm comm, const int coords[], int* rank));
MILLRACE_MPI(int, MPI_Cart_coords, (MPI_Comm comm, int rank, int room, int coords[]));
MILLRACE_MPI(int, MPI_Cart_shift,
             (MPI_Comm comm, int direction, int distance, int* source, int* dest));

#undef MILLRACE_MPI

#ifdef __cplusplus
}
#endif

#endif
