/* What the recorder keeps for each thread. The thunks write it with plain stores; other threads and processes
 * read it only for a picture. */
#pragma once

#define RING_CALLS 32

/* Offsets for the thunks. */
#define THREAD_CURRENT 0
#define THREAD_HEAD 8
#define THREAD_SHORTCUT_SLOT 16
#define THREAD_SHORTCUT_HANDLE 24
#define THREAD_SHORTCUT_STREAM 32
#define THREAD_SHORTCUT_VERSION 40
#define THREAD_RING 48
#define THREAD_WAIT_SLOT 560
#define THREAD_WAIT_HANDLE 568
#define THREAD_WAIT_COUNTER 576
#define THREAD_WAIT_COUNT 584
#define THREAD_WAIT_EPOCH 588
#define THREAD_WAIT_WATCHED 592

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define THREAD_NOTES 16
#define GROUP_MEMBERS_MAX 32
#define NOTE_TEXT 400
#define STREAMS_MAX 128
#define PATH_FRAMES 14

struct call;
struct failure;
struct site;
struct slot;
struct stream;

/* A call that has returned. */
struct ring_entry {
    const struct slot *slot;
    int32_t result;
    uint32_t unused;
};

/* A log line or failed system call of the driver's, kept in case the call around it fails. */
struct note {
    uint32_t head; /* the ring's position when it happened */
    bool in_call;
    int error;        /* errno, or 0 for a log line */
    const char *call; /* the system call */
    uint64_t size;
    char text[NOTE_TEXT]; /* the line, or the system call's path */
};

/* A dlopen whose outcome is not yet known. */
struct load_request {
    bool pending;
    bool unseen;     /* a GPU library was asked for, and no constructor hook has run since */
    int recorded_as; /* the id of its load_failed record, if failure was foreseen */
    uintptr_t caller;
    char name[1024];
};

/* The return addresses from a call out to its first caller outside NVIDIA's libraries, and where each is kept. */
struct call_path {
    uint64_t key;
    size_t count;
    struct {
        const uintptr_t *slot;
        uintptr_t address;
    } returns[PATH_FRAMES];
};

struct thread {
    const struct slot *current; /* the innermost call in progress */
    uint32_t head;              /* how many calls have returned */

    /* Launches through this slot with this handle go into this stream's ring, for as long as it has this version. */
    struct shortcut {
        const struct slot *slot; /* NULL for none */
        uint64_t handle;
        struct stream *stream;
        uint32_t version;
    } shortcut;
    struct ring_entry ring[RING_CALLS];

    /* The same wait again covers the same launches, for as long as that counter and waits_epoch stand. So the thunk
     * leaves out the observers before it, and once it has succeeded, those after it. */
    struct last_wait {
        const struct slot *slot; /* NULL for none */
        uint64_t handle;
        const uint32_t *counter;
        uint32_t count, epoch;
        uint32_t watched; /* those of the slot's WATCH_ bits that still matter */
    } last_wait;

    /* The latest call that can block, of the driver's and of NCCL's, since one can be inside the other. */
    struct entered {
        const struct slot *slot;
        const struct call *call;
        int64_t us;
    } entered[2];
    int64_t launched_us; /* when one of its last few dozen launches returned */

    /* If PyTorch runs backward passes on it: who asked for this one, as of that position in the main thread's ring. */
    struct backward {
        enum { BACKWARD_UNASKED, BACKWARD_NEVER, BACKWARD_RUNS } role;
        uint32_t main_head, looks;
        int64_t looked_us;
        const struct site *caller;
    } backward;

    uint64_t context;      /* its current one, or 0 if that has to be asked */
    struct stream *stream; /* that it used last */

    struct memory_thread {
        uint64_t context; /* whose device is known, while no other context has ended */
        uint32_t contexts_ended;
        int device;
        const struct slot *runtime_slot; /* its latest allocation through a shared runtime, and who asked for that */
        uintptr_t runtime_caller;
        uint64_t free_begun; /* see ledger_serial */
        uint64_t freed;      /* bytes, since it last tried to allocate */
    } memory;

    bool had_context;
    uint64_t earlier_linker; /* what the caller's variable held before nvJitLinkCreate */

    struct nccl_thread {
        uint32_t depth, group;     /* of ncclGroupStart, and the number of the outermost group */
        bool creates;              /* a communicator that it asked for is still to be made */
        struct communicator *last; /* of the collective in progress, or NULL */
        uint32_t member_count;
        struct communicator *members[GROUP_MEMBERS_MAX]; /* that have calls in the group */
    } nccl;

    int tid;
    struct thread *next;

    /* The streams that the synchronisation in progress covers, and how many launches each had on entry. */
    uint32_t awaited_count;
    struct awaited {
        uint32_t stream, launched;
    } awaited[STREAMS_MAX];

    int inner_failure; /* the last failure inside another call, and the ring's position then */
    uint32_t inner_failure_head;

    /* Its last failure of an outermost call, and of one inside another, so that a repeat needs no lock. */
    struct last_failure {
        struct failure *failure; /* which stands for as long as it has this id, in this trace */
        int id;
        unsigned trace;
        struct call_path path;
    } last_failures[2];

    uint32_t note_count;
    struct note notes[THREAD_NOTES];
    struct load_request request;
};

_Static_assert(offsetof(struct thread, head) == THREAD_HEAD && offsetof(struct thread, ring) == THREAD_RING &&
                   offsetof(struct thread, shortcut.slot) == THREAD_SHORTCUT_SLOT &&
                   offsetof(struct thread, shortcut.handle) == THREAD_SHORTCUT_HANDLE &&
                   offsetof(struct thread, shortcut.stream) == THREAD_SHORTCUT_STREAM &&
                   offsetof(struct thread, shortcut.version) == THREAD_SHORTCUT_VERSION &&
                   offsetof(struct thread, last_wait.slot) == THREAD_WAIT_SLOT &&
                   offsetof(struct thread, last_wait.handle) == THREAD_WAIT_HANDLE &&
                   offsetof(struct thread, last_wait.counter) == THREAD_WAIT_COUNTER &&
                   offsetof(struct thread, last_wait.count) == THREAD_WAIT_COUNT &&
                   offsetof(struct thread, last_wait.epoch) == THREAD_WAIT_EPOCH &&
                   offsetof(struct thread, last_wait.watched) == THREAD_WAIT_WATCHED && sizeof(struct ring_entry) == 16,
               "the thunks use these offsets");

extern __thread struct thread *this_thread __attribute__((tls_model("initial-exec")));

/* A circular list of all the records, entered at the one examined last. */
extern struct thread *thread_pool;

/* That of the process's first thread, or NULL. */
extern struct thread *main_thread;

/* Sets this_thread if it is NULL. Needs the recorder's lock. It stays NULL if there is no memory. */
void thread_attach(void);

/* In the child of a fork, where only the calling thread lives on. */
void thread_after_fork(void);

/* The next note of this thread's, cleared, or NULL. */
struct note *thread_note(void);
#endif
