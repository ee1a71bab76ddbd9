# The checks of the C library. The top-level Makefile includes this; .ci/install-c-tools has the tools.

CHECKS := header abi archives install hosted budget collector recorder monitor neon lints perf package
.PHONY: check abi bench $(addprefix check-,$(CHECKS))

check: $(addprefix check-,$(CHECKS))

check-header: $(OUT)/ptcorr.h
	@diff -u include/ptcorr.h $< || { echo 'The header is stale; run: make header' >&2; exit 1; }

$(OUT)/abi.txt: include/ptcorr.h tests/c/abi.py
	@mkdir -p $(@D)
	tests/c/abi.py $< >$@

abi: $(OUT)/abi.txt
	cp $< tests/c/abi.txt

check-abi: $(OUT)/abi.txt
	@diff -u tests/c/abi.txt $< || { echo 'The ABI changed. If old programs still work, run: make abi' >&2; exit 1; }

NEON := aarch64-unknown-linux-gnu
BARE_TARGETS := $(CORTEX_M4) x86_64-unknown-none aarch64-unknown-none-softfloat

check-archives: $(patsubst %,$(OUT)/%/libptcorr.a,$(HOST) $(NEON) $(BARE_TARGETS))
	for archive in $^; do tests/c/check-archive $$archive include/ptcorr.h || exit; done

check-install: all $(SIMULATED)/collector.inc
	+tests/c/check-install $(SIMULATED)

check-package:
	tests/c/check-package

# Each hosted program is built plainly, under the sanitizers, and for NEON.
HOSTED_plain := $(CC) -O2
HOSTED_sanitized := clang -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
HOSTED_neon := aarch64-linux-gnu-gcc -O2
RUNNER_neon := qemu-aarch64 -L /usr/aarch64-linux-gnu
HOSTED_NEEDS := $(OUT)/%/libptcorr.a include/ptcorr.h $(wildcard tests/c/*.h c-examples/perf/*.h)
LINK_HOSTED = $(HOSTED_$*) -std=gnu99 $(C_WARNINGS) -Iinclude -I$(OUT) -o $@ $(filter %.c %.a,$^)

$(OUT)/plain/libptcorr.a $(OUT)/sanitized/libptcorr.a: $(OUT)/$(HOST)/libptcorr.a
	install -D -m 644 $< $@

$(OUT)/neon/libptcorr.a: $(OUT)/$(NEON)/libptcorr.a
	install -D -m 644 $< $@

$(OUT)/calls.inc: $(OUT)/abi.txt tests/c/calls.sed
	sed -nEf tests/c/calls.sed $< >$@

$(OUT)/%/every_function: tests/c/every_function.c $(OUT)/calls.inc $(HOSTED_NEEDS)
	$(LINK_HOSTED)

$(OUT)/%/contracts: tests/c/contracts.c $(HOSTED_NEEDS)
	$(LINK_HOSTED)

$(OUT)/%/correlate: c-examples/buffer/correlate.c $(HOSTED_NEEDS)
	$(LINK_HOSTED)

$(OUT)/%/glue: tests/c/glue_without_perf.c c-examples/perf/in_place.c $(HOSTED_NEEDS)
	$(LINK_HOSTED)

check-hosted: run-plain run-sanitized

run-%: $(addprefix $(OUT)/%/,every_function contracts correlate glue) $(SIMULATED)/collector.inc
	tests/c/run-hosted $(OUT)/$* $(SIMULATED) $(RUNNER_$*)

# rustc prints the sizes only when it compiles, which new metadata forces.
$(OUT)/type-sizes.txt: $(OUT)/$(CORTEX_M4)/libptcorr.a
	RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_OPT_LEVEL=s ffi/cargo-for $(CORTEX_M4) rustc --quiet --release \
	    --package ptcorr-ffi -- -Zprint-type-sizes -Cmetadata=$$$$ >$@

check-budget: $(OUT)/$(CORTEX_M4)/libptcorr.a $(OUT)/type-sizes.txt
	PYTHONDONTWRITEBYTECODE=1 tests/c/budget.py $(LLD) $^

SPEED := $(OUT)/speed

$(SPEED)/speed.pt:
	$(CARGO) run --quiet --package ptcorr-tests --example traces -- $(SPEED) speed

$(OUT)/%/speed: tests/c/speed.c tests/bench/src/libipt.c $(OUT)/%/libptcorr.a
	$(CC) -O2 -Iinclude -no-pie -o $@ $^ -lipt

bench: $(OUT)/$(HOST)/speed $(OUT)/x86_64-unknown-none/speed $(SPEED)/speed.pt
	@for target in $(HOST) x86_64-unknown-none; do echo $$target; for stream in $(SPEED)/*.pt; do \
	    $(OUT)/$$target/speed $$stream $${stream%.pt}.true || exit; done; done

PTCORR := $(CARGO_TARGET_DIR)/debug/ptcorr

$(PTCORR): FORCE
	$(CARGO) build --quiet --package ptcorr

check-collector: $(EXAMPLES)/collector.elf $(PTCORR)
	rm -f $(EXAMPLES)/collector.data
	cd $(EXAMPLES) && '$(CURDIR)/$(BOARD)/run' cortex_m4 collector.elf >collector.defmt; \
	    status=$$?; defmt-print -e collector.elf --log-format '{s}' <collector.defmt | tee collector.log; exit $$status
	diff -u $(SIMULATED)/collector.log $(EXAMPLES)/collector.log
	tests/c/collectors.py firmware $(PTCORR) $(EXAMPLES)/collector.data $(SIMULATED)

MOCKED := fopen ioctl mmap poll syscall sysconf

$(OUT)/%/mocked-recorder: $(filter-out %/cpu.c,$(RECORDER)) tests/c/mock_ring.c $(HOSTED_NEEDS)
	$(LINK_HOSTED) -U_FORTIFY_SOURCE $(MOCKED:%=-Wl,--wrap=%)

check-recorder: $(OUT)/plain/mocked-recorder $(EXAMPLES)/flight-recorder $(PTCORR) $(SIMULATED)/collector.inc
	tests/c/collectors.py linux $(PTCORR) $< $(SIMULATED)

PRIVILEGE_x86_64 := ring 0
PRIVILEGE_aarch64 := EL2

check-monitor: boot-monitor-x86_64 boot-monitor-aarch64

boot-monitor-%: $(EXAMPLES)/monitor-%.elf
	$(BOARD)/run $* $< >$(EXAMPLES)/monitor-$*.log
	{ echo 'monitor at $(PRIVILEGE_$*)'; cat $(SIMULATED)/monitor.true; } | diff -u - $(EXAMPLES)/monitor-$*.log

# One test in core and one in the library suite compare the engines; both must be found.
check-neon: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := aarch64-linux-gnu-gcc
check-neon: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER := $(RUNNER_neon)
check-neon: run-neon
	ffi/cargo-for $(NEON) test --quiet --package ptcorr-core --package ptcorr-tests --lib --test library \
	    every_engine >$(OUT)/neon/log || { cat $(OUT)/neon/log; exit 1; }
	test "$$(grep -c 'result: ok. [1-9]' $(OUT)/neon/log)" = 2

# The code that a workspace build on x86-64 never compiles.
check-lints:
	ffi/cargo-for $(NEON) clippy --quiet --package ptcorr-core -- -D warnings
	ffi/cargo-for $(CORTEX_M4) clippy --quiet --package ptcorr-core --no-default-features -- -D warnings
	ffi/cargo-for $(CORTEX_M4) clippy --quiet --package ptcorr-core --all-features -- -D warnings
	ffi/cargo-for $(CORTEX_M4) clippy --quiet $(LOG_CRATE) -- -D warnings
	$(CARGO) fmt --check --manifest-path c-examples/collector/log/Cargo.toml

check-perf: perf $(SIMULATED)/collector.inc
	tests/c/check-perf $(OUT)/perf/perf $(SIMULATED)
