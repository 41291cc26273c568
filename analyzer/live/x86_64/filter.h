/* A process's seccomp filter cannot be read without stopping it. This one stands in for it, and refuses the calls that
 * reach beyond a container, as the engines' default profiles do. */
#pragma once

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Calls that are newer than the headers that we build with. */
enum {
    CALL_KEXEC_FILE_LOAD = 320,
    CALL_BPF = 321,
    CALL_USERFAULTFD = 323,
    CALL_IO_URING_SETUP = 425,
    CALL_FSPICK = 433,
    CALL_CLONE3 = 435,
    CALL_PIDFD_GETFD = 438,
    CALL_MOUNT_SETATTR = 442,
    CALL_X32 = 0x40000000
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define REFUSE_WITH(call, error) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), FAIL(error)
#define REFUSE(call) REFUSE_WITH(call, EPERM)
#define REFUSE_FROM(first, last)                                                                                       \
    BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, first, 0, 2), BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, last, 1, 0), FAIL(EPERM)

static inline bool filter_install(void)
{
    // clang-format off
    struct sock_filter steps[] = {
        LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), FAIL(ENOSYS),
        LOAD(nr), REFUSE_FROM(CALL_X32, -1U),
        REFUSE(SYS_unshare), REFUSE(SYS_setns), REFUSE(SYS_mount), REFUSE(SYS_umount2), REFUSE(SYS_pivot_root),
        REFUSE(SYS_open_by_handle_at), REFUSE(SYS_acct), REFUSE(SYS_quotactl), REFUSE(SYS_syslog), REFUSE(SYS_uselib),
        REFUSE(SYS_swapon), REFUSE(SYS_swapoff), REFUSE(SYS_reboot), REFUSE(SYS_settimeofday), REFUSE(SYS_clock_settime),
        REFUSE(SYS_finit_module), REFUSE(SYS_kexec_load), REFUSE(CALL_KEXEC_FILE_LOAD), REFUSE(SYS_perf_event_open),
        REFUSE(CALL_BPF), REFUSE(CALL_USERFAULTFD), REFUSE(CALL_PIDFD_GETFD), REFUSE(CALL_MOUNT_SETATTR),
        REFUSE_FROM(SYS_iopl, SYS_query_module), REFUSE_FROM(SYS_add_key, SYS_keyctl),
        REFUSE_FROM(CALL_IO_URING_SETUP, CALL_FSPICK), /* and the new mount calls */
        REFUSE_WITH(CALL_CLONE3, ENOSYS), /* a filter cannot see its flags, and glibc falls back on clone */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
        LOAD(args[0]), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_NEWUSER, 0, 1), FAIL(EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    // clang-format on
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}
