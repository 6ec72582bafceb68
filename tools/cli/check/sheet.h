/* What check says of a config, as text or as JSON. One call gives a figure to both, so neither can lack it. */
#ifndef PD_CLI_CHECK_SHEET_H
#define PD_CLI_CHECK_SHEET_H

#include <jansson.h>
#include <stdbool.h>

struct sheet {
    bool is_json;   /* nothing is printed; the caller dumps `root` */
    json_t *root;   /* the caller's */
    json_t *object; /* within it, to which members go */
};

/* Later members go to this member of the root, which is made if need be. With NULL they go to the root itself. */
void sheet_enter(struct sheet *sheet, const char *name);
/* Later members go to a new object at the end of the list `name` in `parent`. */
void sheet_enter_item(struct sheet *sheet, json_t *parent, const char *name);

/* As printf, with a member's name in braces after each conversion: "%.1f{width_px} pixels". The member gets the value
 * unrounded. The conversions are d, s and those of a double. One without a name is wording, or is named elsewhere. */
__attribute__((format(printf, 2, 3))) void sheet_say(struct sheet *sheet, const char *format, ...);
/* The same at the start of a line, after its label. */
__attribute__((format(printf, 3, 4))) void sheet_line(struct sheet *sheet, const char *label, const char *format, ...);

/* For what the text says in words alone. Takes the reference. */
void sheet_set(struct sheet *sheet, const char *name, json_t *value);
/* Sets a member and gives its value back, for the `if` that words it. */
bool sheet_flag(struct sheet *sheet, const char *name, bool value);

#endif
