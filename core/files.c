#include "core/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

bool vo_write_all(int descriptor, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

// Some file systems lack hard links, and others this kind of renaming.
static bool name_unless_taken(const char *draft, const char *path) {
    return !link(draft, path) || errno == EEXIST ||
           !renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) || errno == EEXIST;
}

// Makes a new name outlast a power cut, where the file system can.
static void sync_folder_of(char *path) {
    const int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool vo_publish_file(const char *path, const void *bytes, size_t size, bool replace) {
    // A symbolic link stays one.
    char target[PATH_MAX], draft[PATH_MAX + 32];
    if (realpath(path, target))
        path = target;
    uint64_t unique;
    if (getentropy(&unique, sizeof unique))
        return false;
    snprintf(draft, sizeof draft, "%s.%016" PRIx64 ".tmp", path, unique);
    const int descriptor = open(draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return false;
    struct stat old;
    if (replace && !stat(path, &old))
        fchmod(descriptor, old.st_mode & ACCESSPERMS);
    const bool written = vo_write_all(descriptor, bytes, size) && !fsync(descriptor);
    // Closing it under its real name would drop the locks that this process holds on the file.
    const bool published = !close(descriptor) && written &&
                           (replace ? !rename(draft, path) : name_unless_taken(draft, path));
    const int cause = errno;
    unlink(draft);
    sync_folder_of(draft);
    errno = cause;
    return published;
}

bool vo_same_file(const char *a, const char *b) {
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
