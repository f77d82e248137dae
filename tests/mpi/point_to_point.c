#include <pthread.h>
#include <string.h>

#include "check.h"

enum { large = 300000 };
static int sent[large], received[large];

static void fill(int* values, int count, int seed) {
    for (int index = 0; index < count; ++index) {
        values[index] = seed * 1000003 + index;
    }
}

static int holds(const int* values, int count, int seed) {
    int right = 1;
    for (int index = 0; index < count; ++index) {
        right &= values[index] == seed * 1000003 + index;
    }
    return right;
}

static int count_of(const MPI_Status* status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

typedef int (*blocking_send)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int (*started_send)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static void every_mode_and_form_of_send_delivers(void) {
    const blocking_send blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    const started_send immediate[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    const started_send persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init,
                                       MPI_Bsend_init};
    const int counts[] = {0, 1, large};
    void* attached;
    int room;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int way = 0; way < 36; ++way) {
        const int mode = way % 4, form = way / 4 % 3, count = counts[way / 12];
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        fill(sent, count, rank + way);
        MPI_Irecv(received, large, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        if (form == 0) {
            blocking[mode](sent, count, MPI_INT, next, way, WORLD);
        } else {
            (form == 1 ? immediate : persistent)[mode](sent, count, MPI_INT, next, way, WORLD,
                                                       &requests[1]);
        }
        if (form == 2) {
            MPI_Start(&requests[1]);
        }
        MPI_Waitall(2, requests, statuses);
        CHECK(statuses[0].MPI_SOURCE == previous && statuses[0].MPI_TAG == way);
        CHECK(count_of(&statuses[0]) == count && holds(received, count, previous + way));
        CHECK((requests[1] != MPI_REQUEST_NULL) == (form == 2));
        if (form == 2) {
            MPI_Request_free(&requests[1]);
        }
    }
    MPI_Buffer_detach(&attached, &room);
    CHECK(attached == MPI_BUFFER_AUTOMATIC);
}

static void a_synchronous_send_waits_for_its_receive_and_can_be_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    int flag;
    MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Probe(previous, 0, WORLD, &status);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
    MPI_Barrier(WORLD);
    MPI_Iprobe(previous, 0, WORLD, &flag, &status);
    CHECK(!flag);
}

/* Each way to ask is asked once. */
static int is_done(MPI_Request* request, int way, MPI_Status* status) {
    int done = 0, index;
    if (way == 0) {
        MPI_Request_get_status(*request, &done, status);
    } else if (way == 1) {
        MPI_Test(request, &done, status);
    } else if (way == 2) {
        MPI_Testall(1, request, &done, status);
    } else if (way == 3) {
        MPI_Testany(1, request, &index, &done, status);
    } else {
        MPI_Testsome(1, request, &done, &index, status);
    }
    return done;
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    for (int way = 0; way < 200; ++way) {
        MPI_Request request;
        MPI_Status status;
        int flag;
        if (way / 5 % 2) {
            MPI_Issend(sent, 1, MPI_INT, rank, 0, WORLD, &request);
        } else {
            MPI_Send_init(sent, large, MPI_INT, rank, 0, WORLD, &request);
            MPI_Start(&request);
        }
        if (way / 10 % 2) {
            MPI_Probe(rank, 0, WORLD, &status);
        }
        MPI_Cancel(&request);
        CHECK(is_done(&request, way % 5, &status));
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);
        MPI_Iprobe(rank, 0, WORLD, &flag, &status);
        CHECK(!flag);
        if (request != MPI_REQUEST_NULL) {
            MPI_Request_free(&request);
        }
    }
}

static void a_send_to_oneself_that_a_probe_has_claimed_is_not_cancelled(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    int flag;
    fill(sent, 9, rank);
    MPI_Issend(sent, 9, MPI_INT, rank, 0, WORLD, &request);
    MPI_Mprobe(rank, 0, WORLD, &message, &status);
    MPI_Cancel(&request);
    MPI_Mrecv(received, 9, MPI_INT, &message, &status);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && holds(received, 9, rank));
}

/* Programs test such a receive once, and then free its buffer without a look at the answer. */
static void a_claimed_message_from_oneself_is_received_at_once(void) {
    for (int way = 0; way < 20; ++way) {
        const int count = way / 5 % 2 ? large : 9;
        MPI_Request requests[2];
        MPI_Message message;
        MPI_Status status;
        fill(sent, count, way);
        MPI_Issend(sent, count, MPI_INT, rank, 0, WORLD, &requests[0]);
        MPI_Mprobe(way / 10 ? MPI_ANY_SOURCE : rank, 0, WORLD, &message, &status);
        MPI_Imrecv(received, count, MPI_INT, &message, &requests[1]);
        CHECK(is_done(&requests[1], way % 5, &status));
        CHECK(count_of(&status) == count && holds(received, count, way));
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

static void a_persistent_request_reads_its_buffer_at_each_start(void) {
    MPI_Request requests[2];
    MPI_Recv_init(received, 9, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Send_init(sent, 9, MPI_INT, next, 0, WORLD, &requests[1]);
    for (int round = 0, done = 0; round < 5; ++round, done = 0) {
        fill(sent, 9, rank + round);
        MPI_Startall(2, requests);
        while (!done) {
            MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
        }
        CHECK(holds(received, 9, previous + round));
    }
    int index;
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    CHECK(index == MPI_UNDEFINED);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void the_replace_forms_send_what_the_buffer_held(void) {
    MPI_Request request;
    fill(sent, large, rank);
    MPI_Sendrecv_replace(sent, large, MPI_INT, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(sent, large, previous));
    MPI_Isendrecv_replace(sent, large, MPI_INT, previous, 0, next, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(sent, large, rank));
}

static void nothing_comes_from_proc_null(void) {
    MPI_Status status;
    MPI_Message message;
    MPI_Sendrecv(sent, 1, MPI_INT, MPI_PROC_NULL, 0, NULL, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD,
                 &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG &&
          count_of(&status) == 0);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(received, 1, MPI_INT, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL);
}

static void a_claimed_message_goes_to_no_other_receive(void) {
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    fill(sent, large, rank);
    MPI_Isend(sent, large, MPI_INT, next, 3, WORLD, &requests[0]);
    MPI_Isend(sent, 1, MPI_INT, next, 3, WORLD, &requests[1]);
    for (int found = 0; !found;) {
        MPI_Improbe(previous, 3, WORLD, &found, &message, &status);
    }
    CHECK(count_of(&status) == large);
    MPI_Recv(received, large, MPI_INT, previous, 3, WORLD, &status);
    CHECK(count_of(&status) == 1);
    MPI_Mrecv(received, large, MPI_INT, &message, &status);
    CHECK(status.MPI_SOURCE == previous && holds(received, large, previous));
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void waitsome_returns_only_what_has_completed(void) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int completed, indices[3];
    for (int tag = 0; tag < 3; ++tag) {
        MPI_Irecv(&received[tag], 1, MPI_INT, previous, tag, WORLD, &requests[tag]);
    }
    for (int tag = 2; tag >= 0; --tag) {
        MPI_Send(&tag, 1, MPI_INT, next, tag, WORLD);
        MPI_Waitsome(3, requests, &completed, indices, statuses);
        CHECK(completed == 1 && indices[0] == tag && statuses[0].MPI_TAG == tag);
        MPI_Barrier(WORLD);
    }
    MPI_Testsome(3, requests, &completed, indices, statuses);
    CHECK(completed == MPI_UNDEFINED);
}

static int says(int code, const char* words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    return strstr(text, words) != NULL;
}

static void bad_arguments_come_back_with_their_class_and_cause(void) {
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Send(sent, 1, MPI_INT, size, 0, WORLD) == MPI_ERR_RANK);
    CHECK(says(MPI_ERR_RANK, "there is no rank"));
    CHECK(MPI_Send(sent, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD) == MPI_ERR_RANK);
    CHECK(MPI_Send(sent, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD) == MPI_ERR_TAG);
    CHECK(MPI_Send(sent, -1, MPI_INT, 0, 0, WORLD) == MPI_ERR_COUNT);
    CHECK(MPI_Send_c(sent, INT64_MAX, MPI_INT, 0, 0, WORLD) == MPI_ERR_COUNT);
    CHECK(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD) == MPI_ERR_BUFFER);
    CHECK(MPI_Send(sent, 1, MPI_DATATYPE_NULL, 0, 0, WORLD) == MPI_ERR_TYPE);
    CHECK(MPI_Send(sent, 1, uncommitted, 0, 0, WORLD) == MPI_ERR_TYPE);
    CHECK(MPI_Bsend(sent, 1, MPI_INT, 0, 0, WORLD) == MPI_ERR_BUFFER);
    CHECK(MPI_Bcast(sent, 1, MPI_INT, -1, WORLD) == MPI_ERR_ROOT);
    CHECK(MPI_Allreduce(sent, received, 1, MPI_FLOAT, MPI_BAND, WORLD) == MPI_ERR_OP);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&uncommitted);
}

static int handled;

static void note_error(MPI_Comm* comm, int* code, ...) {
    handled = *comm != WORLD ? *code : -1;
}

static void truncation_goes_to_the_handler_of_a_communicator_freed_since(void) {
    MPI_Comm copy;
    MPI_Errhandler handler;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    MPI_Errhandler_free(&handler);
    fill(sent, 3, rank);
    received[2] = -1;
    MPI_Isend(sent, 3, MPI_INT, next, 0, copy, &requests[0]);
    MPI_Irecv(received, 2, MPI_INT, previous, 0, copy, &requests[1]);
    MPI_Comm_free(&copy);
    CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS && handled == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
    CHECK(says(MPI_ERR_IN_STATUS, "sent 12 bytes") && holds(received, 2, previous) &&
          received[2] == -1);
}

static void memory_from_alloc_mem_can_be_sent(void) {
    for (int count = 1; count <= large; count *= 500) {
        int* block;
        MPI_Alloc_mem(count * (MPI_Aint)sizeof(int), MPI_INFO_NULL, &block);
        fill(block, count, rank);
        MPI_Sendrecv(block, count, MPI_INT, next, 0, received, count, MPI_INT, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(received, count, previous));
        MPI_Free_mem(block);
    }
}

static void* circulate(void* comm) {
    for (int round = 0; round < 100; ++round) {
        int in[4], out[4];
        fill(out, 4, rank + round);
        MPI_Sendrecv(out, 4, MPI_INT, next, round, in, 4, MPI_INT, MPI_ANY_SOURCE, round, comm,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, 4, previous + round));
    }
    return NULL;
}

static void threads_send_and_receive_at_once(void) {
    pthread_t threads[3];
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    for (int each = 0; each < 3; ++each) {
        CHECK(pthread_create(&threads[each], NULL, circulate, copy) == 0);
    }
    for (int each = 0; each < 3; ++each) {
        pthread_join(threads[each], NULL);
    }
    MPI_Comm_free(&copy);
}

static int answer(void* calls, MPI_Status* status) {
    *(int*)calls += 1;
    return MPI_Status_set_elements(status, MPI_INT, 42);
}

static int release(void* calls) {
    *(int*)calls += 10;
    return MPI_SUCCESS;
}

static int withdraw(void* calls, int complete) {
    *(int*)calls += complete ? 1000 : 100;
    return MPI_SUCCESS;
}

static void* complete(void* request) {
    MPI_Grequest_complete(request);
    return NULL;
}

static void another_thread_completes_a_generalized_request(void) {
    MPI_Request request;
    MPI_Status status;
    pthread_t thread;
    int calls = 0;
    MPI_Grequest_start(answer, release, withdraw, &calls, &request);
    MPI_Cancel(&request);
    CHECK(pthread_create(&thread, NULL, complete, request) == 0);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    CHECK(calls == 111 && count_of(&status) == 42);
}

static void statuses_can_be_read_without_ending_their_requests(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    int flag, index, count, indices[3];
    MPI_Irecv(NULL, 0, MPI_INT, rank, 1, WORLD, &requests[1]);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 2, WORLD, &requests[2]);
    MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Ssend(NULL, 0, MPI_INT, rank, 2, WORLD);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(flag && index == 2 && statuses[0].MPI_TAG == 2);
    MPI_Ssend(NULL, 0, MPI_INT, rank, 1, WORLD);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(count == 2 && indices[0] == 1 && statuses[0].MPI_TAG == 1 && indices[1] == 2);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(flag && statuses[0].MPI_TAG == MPI_ANY_TAG && statuses[2].MPI_TAG == 2);
    CHECK(requests[1] != MPI_REQUEST_NULL && requests[2] != MPI_REQUEST_NULL);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(count == MPI_UNDEFINED);
}

void test_point_to_point(void) {
    find_place();
    RUN(every_mode_and_form_of_send_delivers);
    RUN(a_synchronous_send_waits_for_its_receive_and_can_be_cancelled);
    RUN(a_send_to_oneself_is_cancelled_at_once);
    RUN(a_send_to_oneself_that_a_probe_has_claimed_is_not_cancelled);
    RUN(a_claimed_message_from_oneself_is_received_at_once);
    RUN(a_persistent_request_reads_its_buffer_at_each_start);
    RUN(the_replace_forms_send_what_the_buffer_held);
    RUN(nothing_comes_from_proc_null);
    RUN(a_claimed_message_goes_to_no_other_receive);
    RUN(waitsome_returns_only_what_has_completed);
    RUN(statuses_can_be_read_without_ending_their_requests);
    RUN(bad_arguments_come_back_with_their_class_and_cause);
    RUN(truncation_goes_to_the_handler_of_a_communicator_freed_since);
    RUN(memory_from_alloc_mem_can_be_sent);
    RUN(threads_send_and_receive_at_once);
    RUN(another_thread_completes_a_generalized_request);
}
