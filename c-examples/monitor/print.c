#include "print.h"

#include "board.h"

void print(const char *text)
{
    while (*text)
        board_print_char(*text++);
}

static void print_digits(uint64_t value, unsigned base)
{
    if (value >= base)
        print_digits(value / base, base);
    board_print_char("0123456789abcdef"[value % base]);
}

void print_decimal(const char *label, uint64_t value)
{
    print(label);
    print_digits(value, 10);
}

void print_hex(const char *label, uint64_t value)
{
    print(label);
    print("0x");
    print_digits(value, 16);
}
