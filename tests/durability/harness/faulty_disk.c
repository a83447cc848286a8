/* A disk that forgets, fails and fills up, for one directory of a process that preloads this.
 *
 * Before each change to a file, what it replaces goes into a journal, and so does each sync.
 * disk.py reads the journal to undo what a power cut would have lost, and sets the controls.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#define BLOCK 4096
#define SYNC_US 1000 /* Long enough for many cuts to land inside a sync. */
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum record { CHANGED, SYNCED, SYNC_FAILED, NAMED, UNLINKED, RENAMED };
enum call { WRITE = 1, SYNC };

static volatile struct controls {
    int64_t size_bytes;  /* Of the disk, or 0 for no limit. */
    int64_t taken_bytes; /* By others. */
    int64_t hides_taken; /* From statvfs. */
    int64_t call, error, skip, times, injected;
    char suffix[64];
} *controls;

static char root[PATH_MAX];
static int journal;
static int64_t used_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void faulty_disk_attach(const char *directory, const char *controls_path, const char *journal_path) {
    strcpy(root, directory);
    journal = open(journal_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    int fd = open(controls_path, O_RDWR | O_CLOEXEC);
    controls = mmap(NULL, sizeof *controls, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (journal < 0 || controls == MAP_FAILED) abort();
    close(fd);
}

static int is_ours(const char *path) {
    size_t length = strlen(root);
    return controls && !strncmp(path, root, length) && (!path[length] || path[length] == '/');
}

static int path_of(int fd, char *path) {
    char link[32];
    if (!controls) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return is_ours(path);
}

static void note(enum record kind, const char *path, int64_t size, int64_t offset,
                 const void *data, int64_t length) {
    int64_t head[] = {kind, size, offset, strlen(path), length};
    struct iovec parts[] = {{head, sizeof head}, {(void *)path, head[3]}, {(void *)data, length}};
    if (writev(journal, parts, 3) != (ssize_t)sizeof head + head[3] + length) abort();
}

/* Whole blocks, with zeros past the end of the file. */
static void note_old_blocks(int fd, const char *path, int64_t size, int64_t from, int64_t to) {
    from -= from % BLOCK;
    int64_t length = (to - from + BLOCK - 1) / BLOCK * BLOCK;
    char *old = calloc(1, length + 1);
    /* Only if need be: closing a second descriptor drops the process's locks on a file. */
    int readable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR ? fd : open(path, O_RDONLY);
    if (readable >= 0 && pread(readable, old, length, from) < 0) abort();
    if (readable >= 0 && readable != fd) close(readable);
    note(CHANGED, path, size, from, old, length);
    free(old);
}

static int injected_error(enum call call, const char *path) {
    const char *suffix = (const char *)controls->suffix;
    if (controls->call != call || !controls->times || strlen(path) < strlen(suffix)) return 0;
    if (strcmp(path + strlen(path) - strlen(suffix), suffix) || controls->skip-- > 0) return 0;
    controls->times--;
    controls->injected++;
    return controls->error;
}

static int add_size(const char *path, const struct stat *file, int type, struct FTW *place) {
    if (type == FTW_F) used_bytes += file->st_size;
    return 0;
}

static int64_t free_bytes(int64_t taken_bytes) {
    used_bytes = taken_bytes;
    nftw(root, add_size, 8, FTW_PHYS);
    return controls->size_bytes > used_bytes ? controls->size_bytes - used_bytes : 0;
}

static ssize_t unlock(ssize_t result, int error) {
    if (!error) error = errno;
    pthread_mutex_unlock(&lock);
    errno = error;
    return result;
}

/* As a real disk does, it writes what fits. A negative offset means the file's own position. */
static ssize_t write_ours(int fd, const char *path, const void *data, size_t count, off_t offset) {
    struct stat file;
    pthread_mutex_lock(&lock);
    int error = injected_error(WRITE, path);
    if (error) return unlock(-1, error);
    fstat(fd, &file);
    int64_t at = offset;
    if (at < 0) at = fcntl(fd, F_GETFL) & O_APPEND ? file.st_size : lseek(fd, 0, SEEK_CUR);
    if (controls->size_bytes && at + (int64_t)count > file.st_size) {
        int64_t fits = file.st_size + free_bytes(controls->taken_bytes) - at;
        if (fits <= 0) return unlock(-1, ENOSPC);
        if (fits < (int64_t)count) count = fits;
    }
    note_old_blocks(fd, path, file.st_size, at, at + count);
    return unlock(offset < 0 ? REAL(write)(fd, data, count) : REAL(pwrite64)(fd, data, count, at), 0);
}

ssize_t write(int fd, const void *data, size_t count) {
    char path[PATH_MAX];
    return path_of(fd, path) ? write_ours(fd, path, data, count, -1) : REAL(write)(fd, data, count);
}

ssize_t pwrite64(int fd, const void *data, size_t count, off64_t offset) {
    char path[PATH_MAX];
    if (!path_of(fd, path)) return REAL(pwrite64)(fd, data, count, offset);
    return write_ours(fd, path, data, count, offset);
}

ssize_t pwritev64v2(int fd, const struct iovec *parts, int count, off64_t offset, int flags) {
    char path[PATH_MAX];
    if (!path_of(fd, path)) return REAL(pwritev64v2)(fd, parts, count, offset, flags);
    ssize_t total = 0;
    for (int i = 0; i < count; i++) {
        ssize_t written = write_ours(fd, path, parts[i].iov_base, parts[i].iov_len, offset + total);
        if (written < 0) return total ? total : -1;
        total += written;
        if ((size_t)written < parts[i].iov_len) break;
    }
    return total;
}

int ftruncate64(int fd, off64_t size) {
    char path[PATH_MAX];
    struct stat file;
    if (!path_of(fd, path)) return REAL(ftruncate64)(fd, size);
    pthread_mutex_lock(&lock);
    fstat(fd, &file);
    note_old_blocks(fd, path, file.st_size, size < file.st_size ? size : file.st_size, file.st_size);
    return unlock(REAL(ftruncate64)(fd, size), 0);
}

/* The room is taken from the simulated disk only. */
int posix_fallocate64(int fd, off64_t offset, off64_t length) {
    char path[PATH_MAX];
    if (!path_of(fd, path)) return REAL(posix_fallocate64)(fd, offset, length);
    pthread_mutex_lock(&lock);
    if (controls->size_bytes && length > free_bytes(controls->taken_bytes)) return unlock(ENOSPC, 0);
    return unlock(REAL(ftruncate64)(fd, offset + length) ? errno : 0, 0);
}

static int sync_ours(const char *path) {
    usleep(SYNC_US);
    pthread_mutex_lock(&lock);
    int error = injected_error(SYNC, path);
    note(error ? SYNC_FAILED : SYNCED, path, 0, 0, "", 0);
    DIR *directory = error ? NULL : opendir(path);
    if (directory) {
        for (struct dirent *entry; (entry = readdir(directory));)
            note(NAMED, path, 0, 0, entry->d_name, strlen(entry->d_name));
        closedir(directory);
    }
    return unlock(error ? -1 : 0, error);
}

int fsync(int fd) {
    char path[PATH_MAX];
    return path_of(fd, path) ? sync_ours(path) : REAL(fsync)(fd);
}

int fdatasync(int fd) {
    char path[PATH_MAX];
    return path_of(fd, path) ? sync_ours(path) : REAL(fdatasync)(fd);
}

int unlink(const char *path) {
    int result = REAL(unlink)(path);
    if (!result && is_ours(path)) note(UNLINKED, path, 0, 0, "", 0);
    return result;
}

int rename(const char *from, const char *to) {
    int result = REAL(rename)(from, to);
    if (!result && is_ours(from)) note(RENAMED, from, 0, 0, to, strlen(to));
    return result;
}

int statvfs64(const char *path, struct statvfs64 *disk) {
    int result = REAL(statvfs64)(path, disk);
    if (result || !is_ours(path) || !controls->size_bytes) return result;
    pthread_mutex_lock(&lock);
    int64_t room = free_bytes(controls->hides_taken ? 0 : controls->taken_bytes);
    disk->f_frsize = BLOCK;
    disk->f_blocks = controls->size_bytes / BLOCK;
    disk->f_bfree = disk->f_bavail = room / BLOCK;
    return unlock(0, 0);
}
