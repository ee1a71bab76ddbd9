# Builds and installs libptcorr. docs/embedding.md describes the targets.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PTCORR_TOOLS ?= $(HOME)/.cache/ptcorr
PATH := $(PTCORR_TOOLS)/bin:$(PATH)
export CARGO CARGO_TARGET_DIR PATH PTCORR_TOOLS

CBINDGEN_VERSION := 0.29.2
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# The ABI only grows, so this number does not follow VERSION.
SONAME := libptcorr.so.1
SHARED := $(SONAME).$(VERSION)
HOST := $(shell rustc --print host-tuple)
TARGET ?= $(HOST)
OUT := $(CARGO_TARGET_DIR)/c
LIBRARIES := libptcorr.a $(if $(findstring -none,$(TARGET)),,$(SHARED))

.PHONY: all install header clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:

all: $(addprefix $(OUT)/$(TARGET)/,$(LIBRARIES))

# A microcontroller has more time than flash and stack. Outlined atomics would ask libc about the CPU.
$(CARGO_TARGET_DIR)/%/release/libptcorr.a: FORCE
	$(if $(filter thumb%,$*),CARGO_PROFILE_RELEASE_OPT_LEVEL=s) \
	$(if $(filter aarch64-%-gnu,$*),RUSTFLAGS="$$RUSTFLAGS -Ctarget-feature=-outline-atomics") \
	ffi/cargo-for $* build --release --no-default-features --package ptcorr-staticlib

$(OUT)/%/ptcorr.o: $(CARGO_TARGET_DIR)/%/release/libptcorr.a ffi/seal
	@mkdir -p $(@D)
	ffi/seal $< $@

$(OUT)/%/libptcorr.a: $(OUT)/%/ptcorr.o
	$(AR) rcsD $@ $<

$(OUT)/%/$(SHARED): $(OUT)/%/ptcorr.o
	$(CC) -shared -Wl,-soname,$(SONAME),-z,defs,-z,relro,-z,now $(LDFLAGS) -o $@ $<

install: all
	install -d '$(DESTDIR)$(INCLUDEDIR)' '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(LIBDIR)/cmake/ptcorr'
	install -m 644 include/ptcorr.h '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 $(addprefix $(OUT)/$(TARGET)/,$(LIBRARIES)) '$(DESTDIR)$(LIBDIR)'
ifneq ($(filter $(SHARED),$(LIBRARIES)),)
	ln -sf $(SHARED) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libptcorr.so'
endif
	$(call fill_in,ptcorr.pc,pkgconfig)
	$(call fill_in,ptcorr-config.cmake,cmake/ptcorr)
	$(call fill_in,ptcorr-config-version.cmake,cmake/ptcorr)

# $(call fill_in,TEMPLATE,FOLDER_IN_LIBDIR)
fill_in = sed -e "s|@PREFIX@|$(call for_pkg_config,$(PREFIX))|" -e "s|@LIBDIR@|$(call for_pkg_config,$(LIBDIR))|" \
    -e "s|@INCLUDEDIR@|$(call for_pkg_config,$(INCLUDEDIR))|" -e "s|@LIB_TO_INCLUDE@|$(lib_to_include)|" \
    -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|' ffi/install/$(1).in >'$(DESTDIR)$(LIBDIR)/$(2)/$(1)' && \
    chmod 644 '$(DESTDIR)$(LIBDIR)/$(2)/$(1)'

# Paths as the replacement text of sed: an absolute one with its spaces escaped, and a relative one.
for_pkg_config = $$(realpath -ms '$(1)' | sed 's/[&|]/\\&/g; s/ /\\\\ /g')
lib_to_include = $$(realpath -m --relative-to='$(DESTDIR)$(LIBDIR)' '$(DESTDIR)$(INCLUDEDIR)' | sed 's/[&|]/\\&/g')

$(OUT)/ptcorr.h: FORCE
	@cbindgen --version 2>/dev/null | grep -qwF $(CBINDGEN_VERSION) || \
	    { echo 'run: cargo install --locked cbindgen@$(CBINDGEN_VERSION)' >&2; exit 1; }
	@mkdir -p $(@D)
	cbindgen --quiet --config ffi/cbindgen.toml --output $@.by-kind ffi/src/lib.rs
	ffi/order_header.py ffi/src <$@.by-kind >$@

header: $(OUT)/ptcorr.h
	cp $< include/ptcorr.h

clean:
	rm -rf $(OUT)

include c-examples/examples.mk
include tests/c/checks.mk
include $(filter-out tests/c/checks.mk,$(wildcard tests/c/*.mk))
