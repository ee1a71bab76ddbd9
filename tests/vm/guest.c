/* A tiny VMM: guest -name NAME ROUNDS. Each of its vCPUs writes to port 0x3f8 and runs CPUID, ROUNDS times. */

#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { VCPUS = 2, MEMORY_BYTES = 0x2000, CODE_ADDRESS = 0x1000, PAUSE_MICROSECONDS = 2000 };

/* vCPU n gets this offset plus n, for the test to find among the saved clocks. */
static const uint64_t FIRST_OFFSET = 0xffffff0012340000;

static const uint8_t CODE[] = {
    0xba, 0xf8, 0x03, /* mov dx, 0x3f8 */
    0xee,             /* out dx, al */
    0x0f, 0xa2,       /* cpuid */
    0xeb, 0xf8,       /* jmp to the start */
};

static int kvm, vm;
static long rounds;

static int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static void *shared_memory(size_t bytes, int file)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    return memory;
}

static void *run_vcpu(void *number)
{
    int vcpu = must(ioctl(vm, KVM_CREATE_VCPU, (uintptr_t)number), "KVM_CREATE_VCPU");
    struct kvm_run *run = shared_memory(must(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), "KVM_GET_VCPU_MMAP_SIZE"), vcpu);
    uint64_t offset = FIRST_OFFSET + (uintptr_t)number;
    struct kvm_device_attr clock = {.group = KVM_VCPU_TSC_CTRL, .attr = KVM_VCPU_TSC_OFFSET, .addr = (uintptr_t)&offset};
    struct kvm_regs registers = {.rip = CODE_ADDRESS, .rflags = 2};
    struct kvm_sregs segments;

    must(ioctl(vcpu, KVM_SET_DEVICE_ATTR, &clock), "KVM_VCPU_TSC_OFFSET");
    must(ioctl(vcpu, KVM_GET_SREGS, &segments), "KVM_GET_SREGS");
    segments.cs.base = segments.cs.selector = 0;
    must(ioctl(vcpu, KVM_SET_SREGS, &segments), "KVM_SET_SREGS");
    must(ioctl(vcpu, KVM_SET_REGS, &registers), "KVM_SET_REGS");
    for (long round = 0; round < rounds; round++) {
        must(ioctl(vcpu, KVM_RUN, 0), "KVM_RUN");
        if (run->exit_reason != KVM_EXIT_IO)
            errx(1, "unexpected exit %u", run->exit_reason);
        usleep(PAUSE_MICROSECONDS);
    }
    return NULL;
}

int main(int count, char **arguments)
{
    if (count != 4)
        errx(2, "usage: guest -name NAME ROUNDS");
    rounds = atol(arguments[3]);
    kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
    vm = must(ioctl(kvm, KVM_CREATE_VM, 0), "KVM_CREATE_VM");

    uint8_t *memory = shared_memory(MEMORY_BYTES, -1);
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY_BYTES, .userspace_addr = (uintptr_t)memory};
    memcpy(memory + CODE_ADDRESS, CODE, sizeof CODE);
    must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), "KVM_SET_USER_MEMORY_REGION");

    pthread_t threads[VCPUS];
    for (uintptr_t number = 0; number < VCPUS; number++)
        if (pthread_create(&threads[number], NULL, run_vcpu, (void *)number) != 0)
            errx(1, "no thread");
    for (int number = 0; number < VCPUS; number++)
        pthread_join(threads[number], NULL);
    return 0;
}
