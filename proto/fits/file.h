/* Gives the FITS reader an open, seekable file of plain FITS, whatever the name and even if it is gzipped; and gives a
 * finished file its name. */
#ifndef PD_PROTO_FITS_FILE_H
#define PD_PROTO_FITS_FILE_H

#include <stdbool.h>

#include "phasediv/error.h"

#define PD_FITS_BLOCK_BYTES 2880
#define PD_FITS_MAX_SIDE_PX 16384
#define PD_FITS_MAX_UNPACKED_GIB 16
#define PD_FITS_CHECKSUM_FAILURE                                                                                       \
    "its checksum fails, so it is damaged or was edited; if it is sound, `fitscheck --force` renews the checksum"

/* Sets *fd, which the caller closes even after a failure unless it is -1. A gzipped file is unpacked into a nameless
 * file in $TMPDIR, because cfitsio would hold all of it in memory, and would not notice a missing end. */
enum pd_status pd_fits_file_open(int *fd, const char *path, struct pd_error *err);

/* Fails, with the advice to give --overwrite, if anything has that name. */
enum pd_status pd_file_check_absent(const char *path, struct pd_error *err);

/* Renames a draft. Unless it `replaces`, a file of that name stays, and errno is EEXIST. */
bool pd_file_take_name(const char *draft, const char *path, bool replaces);

#endif
