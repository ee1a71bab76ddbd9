# Builds the examples into $(EXAMPLES). The top-level Makefile includes this.

EXAMPLES := $(OUT)/examples
SIMULATED := $(OUT)/simulated
C_WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Werror
BOARD := c-examples/bare-metal
CORTEX_M4 := thumbv7em-none-eabihf
LLD ?= $(shell rustc --print target-libdir)/../bin/rust-lld

FREESTANDING := clang -O2 -ffreestanding -fno-stack-protector -ffunction-sections $(C_WARNINGS) \
    -Iinclude -I$(BOARD) -I$(SIMULATED)
COMPILE_cortex_m4 := $(FREESTANDING) --target=$(CORTEX_M4) -mcpu=cortex-m4
COMPILE_x86_64 := $(FREESTANDING) --target=x86_64-unknown-none -mgeneral-regs-only -mno-red-zone
COMPILE_aarch64 := $(FREESTANDING) --target=aarch64-unknown-none -mgeneral-regs-only -mstrict-align
LINK_IMAGE = $(LLD) -flavor gnu --gc-sections $(addprefix -T,$(filter %.ld,$^)) -o $@ $(filter %.o %.a,$^)

# $(call objects,BOARD,SOURCES)
objects = $(patsubst %,$(OUT)/objects/$(1)/%.o,$(2))

define compile_for_board
$(OUT)/objects/$(1)/%.o: % include/ptcorr.h $(wildcard c-examples/*/*.h)
	@mkdir -p $$(@D)
	$(COMPILE_$(1)) -c -o $$@ $$<
endef
$(foreach board,cortex_m4 x86_64 aarch64,$(eval $(call compile_for_board,$(board))))

.PHONY: images perf

images: $(addprefix $(EXAMPLES)/,collector.elf monitor-x86_64.elf monitor-aarch64.elf)

perf:
	c-examples/perf/build $(OUT)/perf

$(EXAMPLES):
	mkdir -p $@

# The traces that the examples replay, and what they must make of them.
$(SIMULATED)/collector.inc $(SIMULATED)/monitor.inc &: FORCE
	$(CARGO) run --quiet --package ptcorr-tests --example traces -- $(SIMULATED)

$(call objects,cortex_m4,c-examples/collector/model.c): $(SIMULATED)/collector.inc
$(foreach board,x86_64 aarch64,$(call objects,$(board),c-examples/monitor/main.c)): $(SIMULATED)/monitor.inc

LOG_CRATE := --release --locked --manifest-path c-examples/collector/log/Cargo.toml --target-dir $(OUT)/log
LOG_BUILD := $(OUT)/log/$(CORTEX_M4)/release

$(LOG_BUILD)/libcollector_log.a: FORCE
	DEFMT_LOG=info ffi/cargo-for $(CORTEX_M4) build $(LOG_CRATE)

# defmt's build script writes the linker script that keeps the messages out of flash.
$(LOG_BUILD)/defmt.ld: $(LOG_BUILD)/libcollector_log.a
	cp "$$(ls -t $(LOG_BUILD)/build/defmt-*/out/defmt.x | head -n 1)" $@

$(EXAMPLES)/collector.elf: $(BOARD)/cortex_m4.ld $(LOG_BUILD)/defmt.ld \
    $(call objects,cortex_m4,$(wildcard c-examples/collector/*.c) $(BOARD)/cortex_m4.c $(BOARD)/memory.c) \
    $(OUT)/$(CORTEX_M4)/libptcorr.a $(LOG_BUILD)/libcollector_log.a | $(EXAMPLES)
	$(LINK_IMAGE)

RECORDER := $(wildcard c-examples/linux/*.[ch])

$(EXAMPLES)/flight-recorder: $(RECORDER) $(OUT)/$(HOST)/libptcorr.a include/ptcorr.h | $(EXAMPLES)
	$(CC) -O2 -std=gnu99 $(C_WARNINGS) -Iinclude -o $@ $(filter %.c %.a,$^)

MONITOR := $(wildcard c-examples/monitor/*.c) $(BOARD)/memory.c

$(EXAMPLES)/monitor-x86_64.elf: $(BOARD)/x86_64.ld $(call objects,x86_64,$(MONITOR) $(BOARD)/x86_64.S) \
    $(OUT)/x86_64-unknown-none/libptcorr.a | $(EXAMPLES)
	$(LINK_IMAGE)

$(EXAMPLES)/monitor-aarch64.elf: $(BOARD)/aarch64.ld $(call objects,aarch64,$(MONITOR) $(BOARD)/aarch64.S) \
    $(OUT)/aarch64-unknown-none-softfloat/libptcorr.a | $(EXAMPLES)
	$(LINK_IMAGE)
