#ifndef PRINT_H
#define PRINT_H

#include <stdint.h>

void print(const char *text);

/* Each prints a label and then a number; print_hex puts 0x between them. */
void print_decimal(const char *label, uint64_t value);
void print_hex(const char *label, uint64_t value);

#endif
