/* What the boot code gives an image. It calls main, and main's result becomes QEMU's verdict. */

#ifndef BOARD_H
#define BOARD_H

int main(void);

/* On the two 64-bit boards only: a console, and the privilege level that the CPU reports. */
void board_print_char(char character);
const char *board_privilege(void);

#endif
