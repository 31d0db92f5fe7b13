// Preloaded in place of fsync and fdatasync. With STOP_AT_SYNC set, it names the file and stops the process.
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int fsync(int fd) {
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (getenv("STOP_AT_SYNC") && readlink(link, path, sizeof path - 1) > 0) {
        pthread_mutex_lock(&one_at_a_time);
        dprintf(STDERR_FILENO, "\nstopped at %s\n", path);
        raise(SIGSTOP);
        pthread_mutex_unlock(&one_at_a_time);
    }
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }
