// The kernel's number for the calling thread.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace fusee {

/// glibc has gettid() only from 2.30, and the wheels run on 2.28.
inline pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace fusee
