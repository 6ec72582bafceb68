/* Takes the members' names out of a format, and gives each argument to its member as well as to printf. */
#include "tools/cli/check/sheet.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/control/json.h"

#define MAX_FORMAT_BYTES 512

void sheet_enter(struct sheet *sheet, const char *name)
{
    if (name && !json_object_get(sheet->root, name))
        json_object_set_new(sheet->root, name, json_object());
    sheet->object = name ? json_object_get(sheet->root, name) : sheet->root;
}

void sheet_enter_item(struct sheet *sheet, json_t *parent, const char *name)
{
    if (!json_object_get(parent, name))
        json_object_set_new(parent, name, json_array());
    sheet->object = json_object();
    if (json_array_append_new(json_object_get(parent, name), sheet->object) != 0)
        sheet->object = NULL;
}

void sheet_set(struct sheet *sheet, const char *name, json_t *value)
{
    json_object_set_new(sheet->object, name, value);
}

bool sheet_flag(struct sheet *sheet, const char *name, bool value)
{
    sheet_set(sheet, name, json_boolean(value));
    return value;
}

static json_t *take_argument(char conversion, va_list *arguments)
{
    if (conversion == 'd')
        return json_integer(va_arg(*arguments, int));
    if (conversion == 's')
        return json_text(va_arg(*arguments, const char *));
    const double value = va_arg(*arguments, double);
    return isfinite(value) ? json_real(value) : json_null();
}

__attribute__((format(printf, 2, 0))) static void say(struct sheet *sheet, const char *format, va_list arguments)
{
    char plain[MAX_FORMAT_BYTES] = "";
    va_list values;
    va_copy(values, arguments);
    for (const char *at = format; *at;) {
        const size_t length = *at == '%' ? 2 + strspn(at + 1, "+-#.0123456789") : strcspn(at, "%");
        snprintf(plain + strlen(plain), sizeof plain - strlen(plain), "%.*s", (int)length, at);
        json_t *value = *at == '%' && at[1] != '%' ? take_argument(at[length - 1], &values) : NULL;
        at += length;
        if (value && *at == '{') {
            const size_t name_bytes = strcspn(++at, "}");
            char name[64];
            snprintf(name, sizeof name, "%.*s", (int)name_bytes, at);
            sheet_set(sheet, name, json_incref(value));
            at += name_bytes + 1;
        }
        json_decref(value);
    }
    va_end(values);
    if (!sheet->is_json)
        vprintf(plain, arguments); /* NOLINT(clang-diagnostic-format-nonliteral): the format, checked, less its names */
}

void sheet_say(struct sheet *sheet, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(sheet, format, arguments);
    va_end(arguments);
}

void sheet_line(struct sheet *sheet, const char *label, const char *format, ...)
{
    sheet_say(sheet, "  %-12s", label);
    va_list arguments;
    va_start(arguments, format);
    say(sheet, format, arguments);
    va_end(arguments);
}
