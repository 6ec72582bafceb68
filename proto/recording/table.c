/* Finds each known column's place and type from a table's header. */
#include "proto/recording/columns.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_FIELDS 999

/* A column as the header declares it. */
struct field {
    int number;
    char code;
    size_t count, bytes;
    double zero, scale;
};

static bool read_field(struct field *field, const struct pd_cards *header, int number)
{
    static const char codes[] = "LXBIJKAEDCMPQ";
    static const size_t bits[] = { 8, 1, 8, 16, 32, 64, 8, 32, 64, 64, 128, 64, 128 };
    char form[PD_CARD_TEXT_BYTES], *end = form;
    pd_cards_text(header, pd_keyword_numbered("TFORM", number).text, form);
    const unsigned long long count = isdigit((unsigned char)form[0]) ? strtoull(form, &end, 10) : 1;
    const char *code = *end ? strchr(codes, *end) : NULL;
    if (!code || count > PD_RECORDING_MAX_ROW_BYTES)
        return false;
    *field = (struct field){ .number = number,
                             .code = *code,
                             .count = count,
                             .bytes = (count * bits[code - codes] + 7) / 8,
                             .zero = pd_cards_number(header, pd_keyword_numbered("TZERO", number).text, 0),
                             .scale = pd_cards_number(header, pd_keyword_numbered("TSCAL", number).text, 1) };
    return true;
}

static bool has_type(const struct field *field, const struct pd_cell_type *type)
{
    return field->code == type->code && field->scale == 1 && field->zero == (type->zero ? strtod(type->zero, NULL) : 0);
}

/* A side and the character after it, which must be `next`. 0 if it is not there, or too long. */
static int read_side(char **text, char next)
{
    const long side = strtol(*text, text, 10);
    *text += strspn(*text, " ");
    if (**text != next || side < 1 || side > PD_MAX_PLANE_PX)
        return 0;
    ++*text;
    return (int)side;
}

static enum pd_status read_frame_shape(struct pd_frame *frame, const struct pd_cards *header, const struct field *field,
                                       const char *name, struct pd_error *err)
{
    char sides[PD_CARD_TEXT_BYTES], *at = sides + 1;
    pd_cards_text(header, pd_keyword_numbered("TDIM", field->number).text, sides);
    frame->width_px = sides[0] == '(' ? read_side(&at, ',') : 0;
    frame->height_px = frame->width_px ? read_side(&at, ')') : 0;
    if (!frame->height_px)
        return pd_fail(err, PD_ERR_INPUT, "%s has the shape '%s'; expected (width,height), each from 1 to %d", name,
                       sides, PD_MAX_PLANE_PX);
    for (frame->type = PD_PIXEL_U8; pd_cell_type_of_pixels(frame->type); frame->type++)
        if (has_type(field, pd_cell_type_of_pixels(frame->type)))
            return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "the pixels of %s are not uint8, uint16 or float32", name);
}

static enum pd_status place(struct pd_table_layout *layout, const struct pd_cards *header,
                            const struct pd_recording_head *head, const struct field *field, struct pd_error *err)
{
    char name[PD_CARD_TEXT_BYTES];
    pd_cards_text(header, pd_keyword_numbered("TTYPE", field->number).text, name);
    for (int c = 0; c < pd_column_count; c++) {
        const struct pd_column *column = &pd_columns[c];
        if (strcasecmp(name, column->name) != 0 || !pd_column_is_in(column, head))
            continue;
        if (layout->cells[c].type)
            return pd_fail(err, PD_ERR_INPUT, "two columns are named %s", name);
        if (column->shape >= PD_COLUMN_FRAME)
            PD_TRY(read_frame_shape(&layout->shape.frames[column->shape - PD_COLUMN_FRAME], header, field, name, err));
        const struct pd_cell cell = pd_column_cell(column, head, &layout->shape);
        if (!has_type(field, cell.type) || field->count != cell.count)
            return pd_fail(err, PD_ERR_INPUT, "the column %s is not %zu%c with a TZERO of %s", name, cell.count,
                           cell.type->code, cell.type->zero ? cell.type->zero : "0");
        layout->cells[c] = cell;
        layout->starts[c] = layout->row_bytes;
    }
    return PD_OK;
}

enum pd_status pd_table_layout_read(struct pd_table_layout *layout, const struct pd_cards *header,
                                    const struct pd_recording_head *head, struct pd_error *err)
{
    *layout = (struct pd_table_layout){ 0 };
    const int64_t row_bytes = pd_cards_count(header, "NAXIS1", -1, PD_RECORDING_MAX_ROW_BYTES);
    if (row_bytes < 0)
        return pd_fail(err, PD_ERR_INPUT, "its rows are too long; the limit is %d bytes", PD_RECORDING_MAX_ROW_BYTES);
    const int64_t field_count = pd_cards_count(header, "TFIELDS", -1, MAX_FIELDS);
    for (int number = 1; number <= field_count; number++) {
        struct field field;
        if (!read_field(&field, header, number))
            return pd_fail(err, PD_ERR_INPUT, "TFORM%d is not a column's format", number);
        PD_TRY(place(layout, header, head, &field, err));
        layout->row_bytes += field.bytes;
    }
    if (layout->row_bytes != (size_t)row_bytes)
        return pd_fail(err, PD_ERR_INPUT, "its columns do not add up to NAXIS1");
    for (int c = 0; c < pd_column_count; c++)
        if (pd_columns[c].is_required && pd_column_is_in(&pd_columns[c], head) && !layout->cells[c].count)
            return pd_fail(err, PD_ERR_INPUT, "it has no column %s", pd_columns[c].name);
    return PD_OK;
}
