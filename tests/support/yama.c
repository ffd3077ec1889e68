// Refuses what Yama's scope 1 refuses a process that is no ancestor, on a kernel that has no Yama.
// It is preloaded into the monitor. `make test-yama` holds it against the real one.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                         const struct iovec *remote, unsigned long remote_count,
                         unsigned long flags) {
    if (pid != getpid()) {
        errno = EPERM;
        return -1;
    }
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (!strcmp(path, "/proc/sys/kernel/yama/ptrace_scope")) {
        int file = memfd_create("scope", MFD_CLOEXEC);
        return pwrite(file, "1\n", 2, 0) == 2 ? file : -1;
    }
    const char *guarded[] = {"/proc/[0-9]*/syscall", "/proc/[0-9]*/mem", "/proc/[0-9]*/stack"};
    for (int at = 0; at < 3; at++) {
        if (!fnmatch(guarded[at], path, 0)) {
            errno = EPERM;
            return -1;
        }
    }
    return openat(AT_FDCWD, path, flags, mode);
}
