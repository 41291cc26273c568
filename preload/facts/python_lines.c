#include "facts/python_lines.h"

#define NO_LINE (-128)
#define CODE_ONE_LINE 10
#define CODE_NO_COLUMNS 13
#define CODE_LONG 14

static int before_3_10(const unsigned char *table, size_t size, long offset)
{
    int line = 0;
    for (size_t at = 0; at + 1 < size && (offset -= table[at]) >= 0; at += 2)
        line += (signed char)table[at + 1];
    return line;
}

static int in_3_10(const unsigned char *table, size_t size, long offset)
{
    int line = 0;
    for (size_t at = 0; at + 1 < size && offset >= 0; offset -= table[at], at += 2)
        line += (signed char)table[at + 1] == NO_LINE ? 0 : (signed char)table[at + 1];
    return line;
}

static int signed_varint(const unsigned char *at, const unsigned char *end)
{
    unsigned value = 0;
    for (int shift = 0; at < end && shift < 30; shift += 6) {
        value |= (*at & 63U) << shift;
        if (!(*at++ & 64))
            break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* Only the first byte of an entry has its top bit set. */
static int from_3_11(const unsigned char *table, size_t size, long offset)
{
    int line = 0;
    for (const unsigned char *at = table; at < table + size && offset >= 0; at++) {
        if (!(*at & 128))
            continue;
        int code = *at >> 3 & 15;
        if (code == CODE_NO_COLUMNS || code == CODE_LONG)
            line += signed_varint(at + 1, table + size);
        else if (code >= CODE_ONE_LINE && code < CODE_NO_COLUMNS)
            line += code - CODE_ONE_LINE;
        offset -= 2 * ((*at & 7) + 1);
    }
    return line;
}

int python_line_delta(int minor_version, const unsigned char *table, size_t size, long offset)
{
    return (minor_version < 10 ? before_3_10 : minor_version == 10 ? in_3_10 : from_3_11)(table, size, offset);
}
