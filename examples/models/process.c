#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

typedef struct holding {
    struct holding *next;
    void *mapping;
    size_t mapped_bytes;
    dev_t device; // and the inode, of the mapped file
    ino_t inode;
    max_align_t memory[];
} holding;

static holding *holdings;
void (*on_failure)(const char *message);

void *take(int64_t count, size_t size) {
    size_t bytes;
    holding *made = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
        made = calloc(1, sizeof *made + bytes);
    if (!made)
        fail("out of memory");
    made->next = holdings;
    holdings = made;
    return made->memory;
}

char *text_of(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    char *made = take((int64_t)length + 1, 1);
    vsnprintf(made, (size_t)length + 1, format, arguments);
    return made;
}

char *text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *made = text_of(format, arguments);
    va_end(arguments);
    return made;
}

const char *map_file(const char *path, size_t *size) {
    struct stat status;
    const int file = open(path, O_RDONLY | O_NONBLOCK); // so that a pipe cannot stall it
    if (file < 0 || fstat(file, &status))
        fail("%s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || !status.st_size)
        fail("%s: it is %s", path, S_ISREG(status.st_mode) ? "empty" : "not a file");
    *size = (size_t)status.st_size;
    void *mapping = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapping == MAP_FAILED)
        fail("%s: %s", path, strerror(errno));
    close(file);
    (void)take(0, 0);
    holdings->mapping = mapping;
    holdings->mapped_bytes = *size;
    holdings->device = status.st_dev;
    holdings->inode = status.st_ino;
    return mapping;
}

bool is_mapped(const char *path) {
    struct stat file;
    for (const holding *h = stat(path, &file) ? NULL : holdings; h; h = h->next)
        if (h->mapping && h->device == file.st_dev && h->inode == file.st_ino)
            return true;
    return false;
}

const void *held_so_far(void) {
    return holdings;
}

void release_since(const void *held) {
    for (holding *first; (first = holdings) != held; free(first)) {
        holdings = first->next;
        if (first->mapping)
            munmap(first->mapping, first->mapped_bytes);
    }
}

const char *resolved(const char *path) {
    char whole[PATH_MAX];
    if (!strncmp(path, "/dev/", 5) || !strncmp(path, "/proc/", 6))
        return path;
    if (realpath(path, whole))
        return text("%s", whole);
    if (realpath(dirname(text("%s", path)), whole))
        return text("%s/%s", whole, basename(text("%s", path)));
    return path;
}

draft start_file(const char *path) {
    struct stat old;
    draft d = {.path = path};
    const bool is_new = lstat(resolved(path), &old);
    if (is_new || S_ISREG(old.st_mode))
        d.partial = text("%s.%d.partial", resolved(path), (int)getpid());
    if (!(d.file = fopen(d.partial ? d.partial : path, "wb")))
        fail("%s: %s", path, strerror(errno));
    if (d.partial && !is_new)
        (void)fchmod(fileno(d.file), old.st_mode & 0777); // which not every file system has
    return d;
}

void finish_file(const draft *d) {
    const bool has_failed = ferror(d->file);
    if (fclose(d->file) || has_failed || (d->partial && rename(d->partial, resolved(d->path)))) {
        const int cause = errno;
        if (d->partial)
            unlink(d->partial);
        fail("%s: %s", d->path, strerror(cause));
    }
}

char *make_printable(char *string) {
    for (char *c = string; *c;) {
        wchar_t character;
        const size_t length = mbrtowc(&character, c, strlen(c), &(mbstate_t){0});
        const bool is_valid = length <= MB_CUR_MAX;
        if (!is_valid || !iswprint((wint_t)character))
            memset(c, '?', is_valid ? length : 1);
        c += is_valid ? length : 1;
    }
    return string;
}

void fail(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (on_failure)
        on_failure(message);
    fprintf(stderr, "visops-model: %s\n", make_printable(message));
    fflush(stdout);
    _Exit(1);
}

void check(visops_status status) {
    if (status != VISOPS_OK)
        fail("%s", visops_last_error());
}
