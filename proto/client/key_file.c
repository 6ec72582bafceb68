/* Reads, creates and searches CURVE certificates, and refuses those that other users could misuse. */
#include "proto/client/key_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#define BLANKS " \t"
#define QUOTES "\"'"

struct key_text {
    char letters[PD_MAX_KEY_FILE_BYTES + 1];
    mode_t mode;
};

/* All that matters in the file is ASCII, so dropping the other bytes also reads a byte-order mark and UTF-16. */
static void keep_ascii(char *letters, size_t count)
{
    char *kept = letters;
    for (size_t i = 0; i < count; i++)
        if (letters[i] && (unsigned char)letters[i] < 0x80)
            *kept++ = letters[i];
    *kept = '\0';
}

static enum pd_status read_open_file(struct key_text *text, int fd, const char *path, struct pd_error *err)
{
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s: cannot open the key file: %s", path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return pd_fail(err, PD_ERR_CONFIG, "%s: it is %s, not a key file", path,
                       S_ISDIR(file.st_mode) ? "a directory" : "a pipe or a device");
    const ssize_t count = read(fd, text->letters, sizeof text->letters);
    if (count < 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s: cannot read the key file: %s", path, strerror(errno));
    if (count > PD_MAX_KEY_FILE_BYTES)
        return pd_fail(err, PD_ERR_CONFIG, "%s: too long for a key file; the limit is %d bytes", path,
                       PD_MAX_KEY_FILE_BYTES);
    keep_ascii(text->letters, (size_t)count);
    text->mode = file.st_mode;
    return PD_OK;
}

/* Takes the key from a line of the form: name = "KEY". Any other line is passed over. No message shows a key. */
static enum pd_status parse_line(char z85[PD_KEY_LETTERS + 1], const char *name, const char *line, const char *path,
                                 struct pd_error *err)
{
    line += strspn(line, BLANKS);
    if (strncmp(line, name, strlen(name)) != 0)
        return PD_OK;
    line += strlen(name);
    line += strspn(line, BLANKS);
    if (*line++ != '=')
        return PD_OK;
    line += strspn(line, BLANKS QUOTES);
    const size_t length = strcspn(line, BLANKS QUOTES);
    if (length != PD_KEY_LETTERS)
        return pd_fail(err, PD_ERR_CONFIG, "%s: its %s has %zu characters; expected %d", path, name, length,
                       PD_KEY_LETTERS);
    if (z85[0] && memcmp(z85, line, length) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s has more than one %s; give each key a file of its own", path, name);
    memcpy(z85, line, length);
    uint8_t bytes[PD_KEY_BYTES];
    if (!zmq_z85_decode(bytes, z85))
        return pd_fail(err, PD_ERR_CONFIG, "%s: its %s is damaged: it is not Z85 text", path, name);
    return PD_OK;
}

static enum pd_status check_secret(const struct pd_curve_keys *keys, mode_t mode, const char *path,
                                   struct pd_error *err)
{
    if (!keys->secret_z85[0])
        return pd_fail(err, PD_ERR_CONFIG, "%s has only a public key; name the file that ends in %s", path,
                       PD_SECRET_KEY_SUFFIX);
    if (mode & S_IRWXO)
        return pd_fail(err, PD_ERR_CONFIG, "%s is a secret key, but is open to other users (mode %03o); chmod 600 it",
                       path, mode & ACCESSPERMS);
    char derived[PD_KEY_LETTERS + 1];
    if (zmq_curve_public(derived, keys->secret_z85) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s cannot be used, as this ZeroMQ was built without CURVE", path);
    if (strcmp(derived, keys->public_z85) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s is damaged: its public and secret keys are not a pair", path);
    return PD_OK;
}

enum pd_status pd_key_file_read(struct pd_curve_keys *keys, const char *path, enum pd_key_part part,
                                struct pd_error *err)
{
    *keys = (struct pd_curve_keys){ 0 };
    struct key_text text = { 0 };
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* a pipe must not block */
    const enum pd_status status = read_open_file(&text, fd, path, err);
    if (fd >= 0)
        close(fd);
    PD_TRY(status);
    for (char *rest = text.letters; rest;) {
        const char *line = strsep(&rest, "\r\n");
        PD_TRY(parse_line(keys->public_z85, "public-key", line, path, err));
        PD_TRY(parse_line(keys->secret_z85, "secret-key", line, path, err));
    }
    if (!keys->public_z85[0])
        return pd_fail(err, PD_ERR_CONFIG, "%s has no line public-key = \"...\"; `phasediv keygen` makes key files",
                       path);
    if (part == PD_SECRET_KEY)
        return check_secret(keys, text.mode, path, err);
    if (text.mode & S_IWOTH)
        return pd_fail(err, PD_ERR_CONFIG, "%s can be changed by any user; chmod o-w it", path);
    return PD_OK;
}

static enum pd_status create_file(const char *path, const struct pd_curve_keys *keys, enum pd_key_part part,
                                  struct pd_error *err)
{
    const bool is_secret = part == PD_SECRET_KEY;
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_secret ? 0600 : 0644);
    if (fd < 0 && errno == EEXIST)
        return pd_fail(err, PD_ERR_INPUT, "%s exists, and a key is never replaced; choose another name", path);
    if (fd < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot create %s: %s", path, strerror(errno));
    const char *advice = is_secret ? "secret key. Keep it to yourself" : "public key. Give it to the other side";
    const bool written =
        dprintf(fd, "# A ZeroMQ CURVE %s.\nmetadata\ncurve\n    public-key = \"%s\"\n", advice, keys->public_z85) > 0 &&
        (!is_secret || dprintf(fd, "    secret-key = \"%s\"\n", keys->secret_z85) > 0) && fsync(fd) == 0;
    if (close(fd) == 0 && written)
        return PD_OK;
    const enum pd_status status = pd_fail(err, PD_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    unlink(path);
    return status;
}

enum pd_status pd_key_files_create(struct pd_curve_keys *keys, const char *name, struct pd_error *err)
{
    char public_path[PATH_MAX], secret_path[PATH_MAX];
    if (snprintf(secret_path, PATH_MAX, "%s" PD_SECRET_KEY_SUFFIX, name) >= PATH_MAX ||
        snprintf(public_path, PATH_MAX, "%s" PD_PUBLIC_KEY_SUFFIX, name) >= PATH_MAX)
        return pd_fail(err, PD_ERR_INPUT, "the key's name is too long for a file");
    if (zmq_curve_keypair(keys->public_z85, keys->secret_z85) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot make a key, as this ZeroMQ was built without CURVE");
    PD_TRY(create_file(secret_path, keys, PD_SECRET_KEY, err));
    const enum pd_status status = create_file(public_path, keys, PD_PUBLIC_KEY, err);
    if (status != PD_OK)
        unlink(secret_path);
    return status;
}

static enum pd_status search_entries(struct pd_key_search *search, DIR *entries, const char *folder,
                                     const char *public_z85, struct pd_error *err)
{
    struct stat found;
    if (!entries || fstat(dirfd(entries), &found) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s: cannot open the folder of keys: %s", folder, strerror(errno));
    if (found.st_mode & S_IWOTH)
        return pd_fail(err, PD_ERR_CONFIG, "any user can add a key to %s; chmod o-w it", folder);
    int file_count = 0;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (fnmatch("*" PD_PUBLIC_KEY_SUFFIX, entry->d_name, FNM_PERIOD) != 0)
            continue;
        if (++file_count > PD_MAX_ALLOWED_KEYS)
            return pd_fail(err, PD_ERR_CONFIG, "%s has more than %d key files", folder, PD_MAX_ALLOWED_KEYS);
        char path[PATH_MAX + sizeof entry->d_name];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        struct pd_curve_keys keys;
        if (pd_key_file_read(&keys, path, PD_PUBLIC_KEY, &search->flaw) != PD_OK)
            continue;
        search->key_count++;
        search->match_count += public_z85 && strcmp(keys.public_z85, public_z85) == 0;
    }
    return PD_OK;
}

enum pd_status pd_key_folder_search(struct pd_key_search *search, const char *folder, const char *public_z85,
                                    struct pd_error *err)
{
    *search = (struct pd_key_search){ 0 };
    DIR *entries = opendir(folder);
    const enum pd_status status = search_entries(search, entries, folder, public_z85, err);
    if (entries)
        closedir(entries);
    return status;
}
