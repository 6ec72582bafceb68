/* CURVE keys in files, in the certificate format of pyzmq and CZMQ, and the folders and endpoints that name them. */
#ifndef PD_PROTO_CLIENT_KEY_FILE_H
#define PD_PROTO_CLIENT_KEY_FILE_H

#include <limits.h>
#include <stddef.h>

#include "phasediv/error.h"

#define PD_KEY_BYTES 32
#define PD_KEY_LETTERS 40 /* in Z85 */
#define PD_MAX_KEY_FILE_BYTES 16384
#define PD_MAX_ALLOWED_KEYS 1024
#define PD_PUBLIC_KEY_SUFFIX ".key"
#define PD_SECRET_KEY_SUFFIX ".key_secret"

struct pd_curve_keys {
    char public_z85[PD_KEY_LETTERS + 1], secret_z85[PD_KEY_LETTERS + 1];
};

enum pd_key_part { PD_PUBLIC_KEY, PD_SECRET_KEY };

/* PD_SECRET_KEY insists on both keys, and on a file that other users cannot read. Fails with PD_ERR_CONFIG. */
enum pd_status pd_key_file_read(struct pd_curve_keys *keys, const char *path, enum pd_key_part part,
                                struct pd_error *err);

/* Makes a new pair, and writes both NAME.key and NAME.key_secret, or neither. It replaces no file. */
enum pd_status pd_key_files_create(struct pd_curve_keys *keys, const char *name, struct pd_error *err);

struct pd_key_search {
    int key_count, match_count;
    struct pd_error flaw; /* of a file that was passed over; its status is PD_OK if none was */
};

/* Looks for a public key, which may be NULL, in the folder's *.key files. Fails with PD_ERR_CONFIG if the folder as a
 * whole cannot be trusted. */
enum pd_status pd_key_folder_search(struct pd_key_search *search, const char *folder, const char *public_z85,
                                    struct pd_error *err);

/* Key files as an endpoint names them: tcp://HOST:PORT?key=FILE&server_key=FILE, with %XX for any byte of a path. */
struct pd_credentials {
    char key_path[PATH_MAX], server_key_path[PATH_MAX]; /* empty where not given */
};

/* `query` is what follows the '?'. These three fail with PD_ERR_CONFIG. */
enum pd_status pd_credentials_parse(struct pd_credentials *credentials, const char *query, struct pd_error *err);

/* Adds the '?' and the rest. A server has no `server_key_path`, and gives NULL. */
enum pd_status pd_credentials_append(char *endpoint, size_t capacity, const char *key_path, const char *server_key_path,
                                     struct pd_error *err);

/* Reads the files, and makes the socket a CURVE client if there is a server key and otherwise a server. A server admits
 * anyone who knows its public key, unless its context has a ZAP handler. */
enum pd_status pd_credentials_apply(const struct pd_credentials *credentials, void *socket, struct pd_error *err);

#endif
