/* Runs the perf example's work on a file, so that it can be tested without building perf. */

#include <fcntl.h>
#include <stddef.h>

#include "../../c-examples/perf/in_place.h"

int main(int argc, char **argv)
{
    return argc != 2 || !correlate_in_place(open(argv[1], O_RDWR), NULL, false);
}
