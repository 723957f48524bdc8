#include "arch/quota.h"

#include "arch/device.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *vo_cgroup_file = "/proc/self/cgroup", *vo_mountinfo_file = "/proc/self/mountinfo";

// Reads up to two numbers. What is not there, or is a word such as "max", gives 0.
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char path[PATH_MAX], text[64] = "", *rest;
    const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    const int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        if (read(file, text, sizeof text - 1) < 0)
            text[0] = '\0';
        close(file);
    }
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t quota_in(const char *folder, bool is_v2) {
    int64_t quota[2], period[2];
    read_numbers(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (is_v2)
        period[0] = quota[1];
    else
        read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? (quota[0] - 1) / period[0] + 1 : VO_MAX_THREADS;
}

static bool lists_cpu(char *names) {
    for (const char *name; (name = strsep(&names, ","));)
        if (!strcmp(name, "cpu"))
            return true;
    return false;
}

// mountinfo writes a space as \040.
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return path;
}

// The mount shows the hierarchy from `root` down, which in a container is the container's group.
static int64_t least_on_the_way_up(const char *group, const char *root, const char *mount_point,
                                   bool is_v2) {
    const size_t hidden = strcmp(root, "/") != 0 ? strlen(root) : 0;
    int64_t least = VO_MAX_THREADS;
    char *folder;
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/') ||
        asprintf(&folder, "%s%s", mount_point, group + hidden) < 0)
        return least;
    for (char *cut = strchr(folder, '\0'); cut; cut = strrchr(folder + strlen(mount_point), '/')) {
        *cut = '\0';
        least = vo_min(least, quota_in(folder, is_v2));
    }
    free(folder);
    return least;
}

// A line is: id, parent, device, root, mount point, options, any tags, "-", type, source, options.
static int64_t quota_under_mount(char *line, const char *group, bool is_v2) {
    char *fields[5], *tail = strstr(line, " - ");
    if (!tail)
        return VO_MAX_THREADS;
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (strcmp(type, is_v2 ? "cgroup2" : "cgroup") != 0 ||
        (!is_v2 && !lists_cpu(strsep(&tail, "\n"))))
        return VO_MAX_THREADS;
    for (int i = 0; i < VO_COUNT(fields); i++)
        if (!(fields[i] = strsep(&line, " ")))
            return VO_MAX_THREADS;
    return least_on_the_way_up(group, unescape(fields[3]), unescape(fields[4]), is_v2);
}

static int64_t quota_of_group(const char *group, bool is_v2) {
    int64_t least = VO_MAX_THREADS;
    FILE *mounts = fopen(vo_mountinfo_file, "re");
    if (!mounts)
        return least;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
        least = vo_min(least, quota_under_mount(line, group, is_v2));
    free(line);
    fclose(mounts);
    return least;
}

// A line is "id:controllers:group", and has no controllers in version 2.
int vo_cgroup_quota(void) {
    int64_t least = VO_MAX_THREADS;
    FILE *groups = fopen(vo_cgroup_file, "re");
    if (!groups)
        return (int)least;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, groups) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        const bool is_v2 = group && !*controllers;
        if (is_v2 || (group && lists_cpu(controllers)))
            least = vo_min(least, quota_of_group(group, is_v2));
    }
    free(line);
    fclose(groups);
    return (int)least;
}

// The variable is another library's, so a bad value is no error of ours. Of a list, the first
// number is for the outermost region.
static int64_t limit_in(const char *name) {
    const char *value = getenv(name);
    char *rest = NULL;
    const int64_t limit = value ? strtoll(value, &rest, 10) : 0;
    if (limit <= 0)
        return VO_MAX_THREADS;
    rest += strspn(rest, " \t\r\n");
    return !*rest || *rest == ',' ? limit : VO_MAX_THREADS;
}

int vo_openmp_limit(void) {
    return (int)vo_min(vo_min(limit_in("OMP_NUM_THREADS"), limit_in("OMP_THREAD_LIMIT")),
                       VO_MAX_THREADS);
}
