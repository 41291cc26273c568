#pragma once

#include <libunwind.h>
#include <ucontext.h>

/* LLVM's libunwind has no call that starts from a signal's context. Its own context begins with these registers. */
static inline void registers_from_signal(unw_context_t *context, const ucontext_t *interrupted)
{
    static const unsigned char order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RDI, REG_RSI,
                                          REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                          REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (size_t i = 0; i < sizeof order; i++)
        context->data[i] = interrupted->uc_mcontext.gregs[order[i]];
}
