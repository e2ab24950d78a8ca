/*
 * The names of a worker's Unix sockets. One is in the abstract namespace, which leaves no file but
 * ends at the network namespace. With the setting shm_directory there is also one in that place.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "transport/shm/shm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PREFIX "sennit-"

enum {
    FILE_NAME_LENGTH = sizeof PREFIX - 1 + 16,
    LONGEST_DIRECTORY = sizeof((struct sockaddr_un){0}.sun_path) - FILE_NAME_LENGTH - 2
};

struct sn_shm_name sn_shm_name(const char *directory, uint64_t identity)
{
    struct sn_shm_name name = {.address.sun_family = AF_UNIX};
    size_t start = directory ? 0 : 1;
    struct sn_text path =
        sn_text_on(name.address.sun_path + start, sizeof name.address.sun_path - start);
    if (directory)
        sn_text_add(&path, "%s/", directory);
    sn_text_add(&path, PREFIX "%016" PRIx64, identity);
    name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + path.length);
    return name;
}

static int32_t refuse(const char *directory, const char *why)
{
    return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                   "The setting shm_directory (SENNIT_SHM_DIRECTORY) cannot be \"%s\": %s.",
                   sn_quote(directory).text, why);
}

int32_t sn_shm_check_directory(const char *directory)
{
    static_assert(LONGEST_DIRECTORY == 83, "the sentence below is true");
    struct stat file;
    char buffer[128];
    if (strlen(directory) > LONGEST_DIRECTORY)
        return refuse(directory, "a socket's path leaves it only 83 bytes; use a shorter one");
    if (stat(directory, &file) < 0 ||
        (S_ISDIR(file.st_mode) && faccessat(AT_FDCWD, directory, W_OK | X_OK, AT_EACCESS) < 0))
        return refuse(directory, sn_errno_text(errno, buffer, sizeof buffer));
    return S_ISDIR(file.st_mode) ? SENNIT_OK : refuse(directory, "it is not a directory");
}

static bool read_identity(const char *file_name, uint64_t *identity)
{
    const char *digits = file_name + strlen(PREFIX);
    if (strlen(file_name) != FILE_NAME_LENGTH || strncmp(file_name, PREFIX, strlen(PREFIX)) != 0 ||
        digits[strspn(digits, "0123456789abcdef")] != '\0')
        return false;
    *identity = strtoull(digits, NULL, 16);
    return true;
}

/*
 * `probe` is a socket of another type, so a live worker's turns it away without hearing of it, even
 * if it does not listen yet. Only a name with no socket behind it gives ECONNREFUSED.
 */
static bool is_stale(int probe, const struct sn_shm_name *name)
{
    struct stat file;
    return lstat(name->address.sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
           file.st_uid == geteuid() &&
           connect(probe, (const struct sockaddr *)&name->address, name->size) < 0 &&
           errno == ECONNREFUSED;
}

void sn_shm_sweep(const char *directory)
{
    _Alignas(struct dirent) char entries[4 * SN_KIB];
    int listing = SN_FD_OPEN(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    int probe = SN_FD_OPEN(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    for (ssize_t size;
         probe >= 0 && (size = syscall(SYS_getdents64, listing, entries, sizeof entries)) > 0;) {
        const struct dirent *entry;
        for (ssize_t at = 0; at < size; at += entry->d_reclen) {
            uint64_t identity;
            entry = (const struct dirent *)(entries + at);
            if (!read_identity(entry->d_name, &identity))
                continue;
            struct sn_shm_name name = sn_shm_name(directory, identity);
            if (is_stale(probe, &name))
                unlink(name.address.sun_path);
        }
    }
    sn_fd_close(&probe);
    sn_fd_close(&listing);
}
