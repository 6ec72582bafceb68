/* The columns of a recording's table: each one's only definition, for the writer and the reader. */
#ifndef PD_PROTO_RECORDING_COLUMNS_H
#define PD_PROTO_RECORDING_COLUMNS_H

#include "proto/fits/cards.h"
#include "proto/recording/recording.h"

struct pd_cell_type {
    char code; /* in TFORM */
    size_t bytes;
    const char *zero; /* TZERO, which makes an integer unsigned; or NULL */
};

enum pd_column_shape {
    PD_COLUMN_SCALAR,
    PD_COLUMN_CHANNELS,
    PD_COLUMN_MODES,
    PD_COLUMN_SLOW,
    PD_COLUMN_OUTPUT,
    PD_COLUMN_FRAME, /* add the channel */
};

struct pd_column {
    const char *name, *unit;
    const struct pd_cell_type *type; /* NULL for a frame, which has its pixels' */
    enum pd_column_shape shape;
    bool is_required;
    bool is_of_history; /* only where the mirror is the diversity */
    size_t offset;      /* in struct pd_recorded_pair */
    size_t stride;      /* from one value to the next, if they are not side by side */
};

#define PD_MAX_COLUMNS 96

extern const struct pd_column pd_columns[];
extern const int pd_column_count;

/* Whether a recording with this head has a place for it. */
bool pd_column_is_in(const struct pd_column *column, const struct pd_recording_head *head);

/* NULL for an unknown pixel type. */
const struct pd_cell_type *pd_cell_type_of_pixels(enum pd_pixel_type type);

/* One column of one table. */
struct pd_cell {
    const struct pd_cell_type *type;
    size_t count; /* of values; 0 if the table has no such column */
};

struct pd_cell pd_column_cell(const struct pd_column *column, const struct pd_recording_head *head,
                              const struct pd_pair *pair);

/* Between a pair and a cell's bytes in a row. To unpack a frame or the output, the pair must point to room for it. */
void pd_column_pack(const struct pd_column *column, struct pd_cell cell, const struct pd_recorded_pair *pair,
                    char *stored);
void pd_column_unpack(const struct pd_column *column, struct pd_cell cell, const char *stored,
                      struct pd_recorded_pair *pair);

/* Where the columns that this version knows lie in a recording's table, whatever lies between them. */
struct pd_table_layout {
    size_t row_bytes;
    struct pd_pair shape; /* without pixels */
    /* By index in pd_columns. */
    struct pd_cell cells[PD_MAX_COLUMNS];
    size_t starts[PD_MAX_COLUMNS];
};

/* Every cell lies inside the row. Messages do not name the file. */
enum pd_status pd_table_layout_read(struct pd_table_layout *layout, const struct pd_cards *header,
                                    const struct pd_recording_head *head, struct pd_error *err);

#endif
