#include "hooks/progress.h"

#include "hooks/call_context.h"
#include "hooks/tracing.h"
#include "trace/record.h"

/* A driver's launches are watched from the start. */
static bool resting, on_record;
static uint64_t count;

void progress_await(bool to_record)
{
    on_record &= !to_record;
    if (resting)
        providers_watch_role(ROLE_LAUNCH, true);
    resting = false;
}

void progress_note(void *call)
{
    providers_watch_role(ROLE_LAUNCH, false);
    resting = true;
    count++;
    if (on_record)
        return;
    on_record = true;
    tracing_begin();
    record_begin("launch");
    call_name_put("api", ((const struct call *)call)->slot);
    record_end(BUDGET_FACTS);
    tracing_commit();
}

uint64_t progress_count(void)
{
    return count;
}
