#include "hooks/work.h"

#include "facts/process.h"
#include "hooks/core_dumps.h"
#include "hooks/graphs.h"
#include "hooks/kernel_names.h"
#include "hooks/launch_sites.h"
#include "hooks/shim.h"
#include "hooks/x86_64/counter.h"
#include "trace/sys.h"
#include "trace/text.h"

/* The driver queues about a thousand launches, and the queue fills up while it dumps a core. */
#define RING_LAUNCHES 2048
#define RING_LAUNCHES_WITH_SITES 8192
#define EVENTS 1024
#define CAPTURE_INVALIDATED 901
#define CAPTURE_UNJOINED 904

struct stream streams[STREAMS_MAX];
uint32_t stream_count, launches_untracked;
static bool with_sites;

/* Where each event was recorded. One that has been pushed out finishes nothing. */
static struct event {
    uint64_t handle;
    struct awaited place;
    uint32_t capture;
} events[EVENTS];

/* How CUlaunchConfig begins. */
struct configuration {
    uint32_t grid[3], block[3], shared_bytes;
    uint64_t stream;
};

static uint64_t current_context(struct thread *thread, const struct slot *slot)
{
    static const struct provider *asked;
    static int (*get_current)(uint64_t *);
    if (thread->context)
        return thread->context;
    if (__atomic_load_n(&asked, __ATOMIC_ACQUIRE) != slot->provider) {
        get_current = provider_function(slot->provider, "cuCtxGetCurrent");
        __atomic_store_n(&asked, slot->provider, __ATOMIC_RELEASE);
    }
    if (get_current)
        get_current(&thread->context);
    return thread->context;
}

static inline uint64_t full_handle(const struct slot *slot, uint64_t handle)
{
    return handle ? handle : slot->per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
}

/* A default stream is another one in each context. */
static inline struct stream identity_of(struct thread *thread, const struct slot *slot, uint64_t handle)
{
    handle = full_handle(slot, handle);
    return (struct stream){handle, current_context(thread, slot), handle == STREAM_PER_THREAD ? thread : NULL};
}

static inline bool is_same(const struct stream *stream, const struct stream *wanted)
{
    return stream->handle == wanted->handle && (wanted->handle > STREAM_PER_THREAD ||
                                                (stream->context == wanted->context && stream->owner == wanted->owner));
}

static struct stream *streams_end(void)
{
    return streams + __atomic_load_n(&stream_count, __ATOMIC_ACQUIRE);
}

static struct stream *find(const struct stream *wanted)
{
    for (struct stream *stream = streams, *end = streams_end(); stream < end; stream++) {
        if (is_same(stream, wanted))
            return stream;
    }
    return NULL;
}

/* Once the table is full, a stream with nothing pending gives up its place. Its counters run on. */
static struct stream *vacancy(void)
{
    if (streams_end() < streams + STREAMS_MAX)
        return streams_end();
    for (struct stream *stream = streams; stream < streams + STREAMS_MAX; stream++) {
        if (stream->launched == stream->finished && !stream->capture)
            return stream;
    }
    return NULL;
}

static void add_stream(void *context)
{
    const struct stream *wanted = context;
    struct stream *stream = find(wanted) ? NULL : vacancy();
    with_sites = process_wants_kernel_faults();
    if (!stream)
        return;
    stream->mask = (with_sites ? RING_LAUNCHES_WITH_SITES : RING_LAUNCHES) - 1;
    if (!stream->ring && !(stream->ring = memory_reserve((stream->mask + 1) * sizeof *stream->ring)))
        return;
    stream->handle = wanted->handle;
    stream->context = wanted->context;
    stream->owner = wanted->owner;
    if (stream == streams_end())
        __atomic_add_fetch(&stream_count, 1, __ATOMIC_RELEASE);
}

__attribute__((noinline)) static struct stream *find_or_add(const struct call *call, uint64_t handle)
{
    struct stream wanted = identity_of(call->thread, call->slot, handle);
    struct stream *stream = find(&wanted);
    if (!stream && vacancy() && shim_in_own_process() && shim_run(add_stream, &wanted))
        stream = find(&wanted);
    if (stream) /* a handle is used again once its stream is destroyed */
        stream->context = wanted.context;
    return stream;
}

static inline struct stream *stream_for(const struct call *call, uint64_t handle)
{
    struct thread *thread = call->thread;
    struct stream *last = thread->stream;
    handle = full_handle(call->slot, handle);
    if (last && last->handle == handle && last->context == thread->context &&
        (handle != STREAM_PER_THREAD || last->owner == thread))
        return last;
    return thread->stream = find_or_add(call, handle);
}

uint64_t work_function(const struct call *call)
{
    enum work work = call->slot->work;
    return work == WORK_LAUNCH ? call->registers[0] : work == WORK_LAUNCH_CONFIGURED ? call->registers[1] : 0;
}

/* In place and field by field: see x86_64/counter.h. */
static inline void describe_launch(struct launch *launch, const struct call *call, uint32_t capture)
{
    const volatile uint64_t *words = call->registers, *more = call->stack;
    const struct configuration *with = (const void *)words[0];
    enum work work = call->slot->work;
    for (int i = 0; i < 3 && work != WORK_LAUNCH_GRAPH; i++) {
        launch->grid[i] = work == WORK_LAUNCH ? words[1 + i] : with->grid[i];
        launch->block[i] = work != WORK_LAUNCH ? with->block[i] : i < 2 ? words[4 + i] : more[0];
    }
    launch->function = words[work == WORK_LAUNCH_CONFIGURED];
    launch->caller = call->caller;
    launch->capture = capture;
    launch->is_graph = work == WORK_LAUNCH_GRAPH;
    launch->site = with_sites ? site_of(call, launch->function) : NULL;
}

__attribute__((noinline)) static void note_captured(const struct call *call, uint32_t capture)
{
    struct launch launch = {0};
    describe_launch(&launch, call, capture);
    graph_add_launch(launch);
}

void work_note_launch(const struct call *call)
{
    enum work work = call->slot->work;
    struct stream *stream =
        stream_for(call, work == WORK_LAUNCH         ? call->stack[2]
                         : work == WORK_LAUNCH_GRAPH ? call->registers[1]
                                                     : ((const struct configuration *)call->registers[0])->stream);
    if (!stream)
        counter_step(&launches_untracked);
    else if (stream->capture)
        note_captured(call, stream->capture);
    else
        describe_launch(&stream->ring[counter_step(&stream->launched) & stream->mask], call, 0);
}

static struct awaited place_of(const struct stream *stream)
{
    return (struct awaited){stream - streams, __atomic_load_n(&stream->launched, __ATOMIC_RELAXED)};
}

static struct event *event_entry(uint64_t handle)
{
    return &events[(handle * 0x9e3779b97f4a7c15 >> 32) % EVENTS];
}

static void record_event(const struct call *call)
{
    struct stream wanted = identity_of(call->thread, call->slot, call->registers[1]);
    const struct stream *stream = find(&wanted);
    struct event *event = event_entry(call->registers[0]);
    __atomic_store_n(&event->handle, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    if (!stream)
        return;
    event->place = place_of(stream);
    event->capture = stream->capture;
    __atomic_store_n(&event->handle, call->registers[0], __ATOMIC_RELEASE);
}

static bool read_event(uint64_t handle, struct event *copy)
{
    const struct event *event = event_entry(handle);
    bool is_there = handle && __atomic_load_n(&event->handle, __ATOMIC_ACQUIRE) == handle;
    *copy = *event;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return is_there && __atomic_load_n(&event->handle, __ATOMIC_RELAXED) == handle;
}

/* What other threads launch while this one waits is not covered by its wait. */
void work_before(const struct call *call)
{
    struct thread *thread = this_thread;
    const struct slot *slot = call->slot;
    struct event event;
    if (slot->work == WORK_SET_CORE_DUMPS)
        core_dumps_give_way();
    if (!thread || slot->work == WORK_SET_CORE_DUMPS)
        return;

    thread->awaited_count = 0;
    if (streams_end() == streams) /* so CUDA may not even have started */
        return;
    if (slot->work == WORK_SYNC_EVENT) {
        if (read_event(call->registers[0], &event) && !event.capture)
            thread->awaited[thread->awaited_count++] = event.place;
        return;
    }

    struct stream wanted = identity_of(thread, slot, slot->work == WORK_SYNC_STREAM ? call->registers[0] : 0);
    if (slot->work == WORK_SYNC_CONTEXT && *row_arguments(slot->row) != '\n' && call->registers[0])
        wanted.context = call->registers[0];
    for (const struct stream *stream = streams, *end = streams_end(); stream < end; stream++) {
        if (slot->work == WORK_SYNC_CONTEXT ? stream->context == wanted.context : is_same(stream, &wanted))
            thread->awaited[thread->awaited_count++] = place_of(stream);
    }
}

static void finish_awaited(const struct thread *thread)
{
    for (const struct awaited *place = thread->awaited; place < thread->awaited + thread->awaited_count; place++) {
        if ((int32_t)(place->launched - streams[place->stream].finished) > 0)
            streams[place->stream].finished = place->launched;
    }
}

static void join_capture(const struct call *call, uint32_t capture)
{
    struct stream *stream = stream_for(call, call->registers[0]);
    if (stream)
        stream->capture = capture;
}

/* A stream joins a capture by waiting for one of its events. */
static void await_event(const struct call *call)
{
    struct event event;
    if (read_event(call->registers[1], &event) && event.capture && streams[event.place.stream].capture == event.capture)
        join_capture(call, event.capture);
}

static void end_capture(const struct call *call)
{
    const struct stream *origin = stream_for(call, call->registers[0]);
    uint32_t capture = origin ? origin->capture : 0;
    for (struct stream *stream = streams; stream < streams_end(); stream++)
        stream->capture = stream->capture == capture ? 0 : stream->capture;
    if (call->result == 0 && call->registers[1])
        graph_assign(*(const uint64_t *)call->registers[1], capture);
}

void work_after(const struct call *call)
{
    static uint32_t captures;
    const uint64_t *words = call->registers;
    enum work work = call->slot->work;
    if (work == WORK_END_CAPTURE &&
        (call->result == 0 || call->result == CAPTURE_INVALIDATED || call->result == CAPTURE_UNJOINED))
        end_capture(call);
    if (call->result != 0)
        return;

    if (work <= WORK_LAUNCH_GRAPH)
        work_note_launch(call);
    else if (work == WORK_NAME || work == WORK_ALIAS)
        kernel_remember(*(const uint64_t *)words[0], words[1], work == WORK_NAME ? (const char *)words[2] : NULL);
    else if (work == WORK_SWITCH_CONTEXT)
        call->thread->context = after_prefix(call->slot->row, "cuCtxSetCurrent") ? words[0] : 0;
    else if (work == WORK_RECORD_EVENT)
        record_event(call);
    else if (work == WORK_AWAIT_EVENT)
        await_event(call);
    else if (work == WORK_BEGIN_CAPTURE)
        join_capture(call, __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED));
    else if (work == WORK_NEW_GRAPH || work == WORK_DERIVE_GRAPH)
        graph_assign(*(const uint64_t *)words[0], work == WORK_NEW_GRAPH ? 0 : graph_capture(words[1]));
    else if (work == WORK_UPDATE_GRAPH)
        graph_assign(words[0], graph_capture(words[1]));
    else if (work >= WORK_SYNC_CONTEXT && work <= WORK_SYNC_EVENT)
        finish_awaited(call->thread);
}
