/* Makes and removes temporary folders. */
#include "tools/bench/folder.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum pd_status folder_make(char folder[ENDPOINT_BYTES], struct pd_error *err)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && parent[0] ? parent : "/tmp";
    char name[ENDPOINT_BYTES];
    snprintf(name, sizeof name, "%s/phasediv-bench-XXXXXX", parent);
    if (!mkdtemp(name))
        return pd_fail(err, PD_ERR_SYSTEM, "cannot make a directory in %s: %s", parent, strerror(errno));
    memcpy(folder, name, sizeof name);
    return PD_OK;
}

static int remove_entry(const char *path, const struct stat *found, int kind, struct FTW *place)
{
    (void)found, (void)kind, (void)place;
    remove(path);
    return 0;
}

void folder_remove(const char *folder)
{
    if (folder[0])
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

struct path folder_file(const char *folder, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}
