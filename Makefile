# Builds, installs and packages phasediv.
#
# make [all|tests|clean] [BUILD=build] [CUDA=0|1] [FFTW=0|1] [ARAVIS=0|1] [WERROR=1] [SANITIZE=address,undefined]
# make install|uninstall [PREFIX=/usr/local] [LIBDIR=PREFIX/lib] [DESTDIR=]
# make deb|wheel
#
# Sources are found by folder. Each tests/unit/test_*.c is one Check program.

BUILD ?= build

# Installing and packaging take the options of the last build, since sudo hides the environment and perhaps nvcc.
OPTIONS := CC CPPFLAGS CFLAGS LDFLAGS PKG_CONFIG_PATH NVCC NVCCFLAGS CUDAHOSTCXX CUDA CUDA_ARCHS FFTW WERROR SANITIZE
ifeq ($(filter-out install deb wheel,$(or $(MAKECMDGOALS),all)),)
$(eval $(file <$(BUILD)/options))
endif

quoted = '$(subst ','\'',$(1))'
pkg_config = $(shell PKG_CONFIG_PATH=$(call quoted,$(PKG_CONFIG_PATH)) pkg-config $(1))

NVCC ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),1,0)
FFTW ?= 1
# Machine code for each of these that the toolkit knows, and PTX of the last for newer cards. Code for one card runs on
# the later ones of its generation, but not on a Jetson: 87 is Orin and 110 is Thor.
ifeq ($(CUDA)$(CUDA_ARCHS),1)
override CUDA_ARCHS := $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)), \
	$(if $(filter aarch64-%,$(shell $(CC) -dumpmachine)),75 80 87 90 100 110 120,75 80 90 100 120))
endif

CFLAGS ?= -O3 -g
NVCCFLAGS ?= -O3 -lineinfo
# CCACHE=ccache lets builds that differ in CUDA or FFTW share the objects that those do not touch.
CCACHE ?=

ifeq ($(CUDA)$(FFTW),00)
$(error CUDA=0 with FFTW=0 leaves no backend)
endif

PACKAGES := libzmq cfitsio libtiff-4 zlib libconfig jansson libpng libsystemd $(if $(filter 1,$(FFTW)),fftw3f)
DEFINES := -D_GNU_SOURCE -DPD_HAVE_CUDA=$(CUDA) -DPD_HAVE_FFTW=$(FFTW) -I. -Iinclude
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(call pkg_config,--cflags $(PACKAGES)))
ALL_CFLAGS := -std=c11 $(DEFINES) $(PACKAGE_CFLAGS) $(WARNINGS) $(SANITIZERS) -fPIC -pthread -fopenmp-simd \
	-fno-math-errno -ffp-contract=fast $(CPPFLAGS) $(CFLAGS)
ALL_NVCCFLAGS := -std=c++17 -Xfatbin -compress-all $(DEFINES) -Xcompiler -fPIC,-Wall,-Wextra $(if $(WERROR),-Werror all-warnings) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS)) $(NVCCFLAGS)
ifdef CUDAHOSTCXX
ALL_NVCCFLAGS += -ccbin $(CUDAHOSTCXX)
endif
LIBS := -Wl,--as-needed $(if $(filter 1,$(FFTW)),-lfftw3f_threads) $(call pkg_config,--libs $(PACKAGES)) -lm -pthread

sources = $(sort $(shell find $(1) -name '$(2)'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))

FFTW_SOURCES := kernels/backends/cpu/% kernels/operators/homomorphic_host.c
LIBRARY_SOURCES := $(filter-out $(if $(filter 0,$(FFTW)),$(FFTW_SOURCES)),$(call sources,kernels lib proto config,*.c))
BENCH_SOURCES := $(call sources,tools/bench tools/cli/common,*.c)
ifeq ($(CUDA),1)
LIBRARY_SOURCES += $(call sources,kernels,*.cu)
BENCH_SOURCES += $(call sources,tools/bench,*.cu)
# The runtime is linked statically and cuFFT is opened on demand, so the programs start where CUDA is not installed.
# Each distributor puts it elsewhere, and nvcc knows where.
LIBS += $(filter-out %/stubs,$(shell $(NVCC) --dryrun any.o 2>&1 | sed -n 's/"//g; s/^.. LIBRARIES=//p'))
LIBS += -lcudart_static -lstdc++ -ldl -lrt
endif

# The programs and the tests link this, since they also call what the shared library keeps to itself.
ARCHIVE := $(BUILD)/lib/libphasediv.a
# The bridges that need no other library. Tests and the benchmark take parts of them too.
BRIDGES := $(BUILD)/lib/libbridges.a
PROGRAMS := $(BUILD)/bin/phasedivd $(BUILD)/bin/phasediv $(BUILD)/bin/phasediv-bench
HEADERS := $(sort $(wildcard include/phasediv/*.h))
VERSION := $(shell sed -n 's/^.define PD_VERSION "\(.*\)"$$/\1/p' include/phasediv/version.h)
# The number changes only if a program that was linked earlier would break, whatever the version.
SONAME := libphasediv.so.1
# The daemon's client alone, which needs only ZeroMQ. The whole library has the same calls, so neither needs the other.
CLIENT_SONAME := libphasediv-client.so.1
CLIENT_SOURCES := $(call sources,proto/client proto/shm proto/wire,*.c)
CLIENT_HEADERS := $(patsubst %,include/phasediv/%.h,client client_bytes clock error message types)
TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))

.PHONY: all tests install uninstall deb wheel wheel-files clean print-cflags FORCE
.SECONDARY:
.DELETE_ON_ERROR:
all: $(PROGRAMS) $(BUILD)/lib/libphasediv.so $(BUILD)/lib/libphasediv-client.so
tests: $(TESTS) $(patsubst tests/preload/%.c,$(BUILD)/tests/%.so,$(wildcard tests/preload/*.c))
include tools/bridges/aravis.mk

$(ARCHIVE): $(call objects,$(LIBRARY_SOURCES))
$(BRIDGES): $(call objects,$(call sources,$(addprefix tools/bridges/,common bridge loop) tools/cli/common,*.c))
$(BUILD)/lib/libtest-support.a: $(call objects,$(wildcard tests/support/*.c))
$(BUILD)/lib/%.a:
	@mkdir -p $(@D)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/exports.map: packaging/exports.sed $(HEADERS)
$(BUILD)/client-exports.map: packaging/exports.sed $(CLIENT_HEADERS)
$(BUILD)/exports.map $(BUILD)/client-exports.map:
	@mkdir -p $(@D)
	{ sed -nE -f $^ && echo 'local: *; };'; } >$@

# It is never unloaded, since FFTW's planner and the CUDA runtime keep state for the whole process.
$(BUILD)/lib/$(SONAME): $(call objects,$(LIBRARY_SOURCES)) $(BUILD)/exports.map
	@mkdir -p $(@D)
	$(CC) -shared $(SANITIZERS) $(LDFLAGS) -Wl,-soname,$(SONAME),--version-script,$(BUILD)/exports.map \
		-Wl,-z,nodelete,--gc-sections $(if $(SANITIZE),,-z defs) -o $@ $(filter %.o,$^) $(LIBS)

$(BUILD)/lib/$(CLIENT_SONAME): $(call objects,$(CLIENT_SOURCES)) $(BUILD)/client-exports.map
	@mkdir -p $(@D)
	$(CC) -shared $(SANITIZERS) $(LDFLAGS) -Wl,-soname,$(CLIENT_SONAME),--version-script,$(BUILD)/client-exports.map \
		-Wl,--gc-sections $(if $(SANITIZE),,-z defs) -o $@ $(filter %.o,$^) -Wl,--as-needed $(call pkg_config,--libs libzmq)

$(BUILD)/lib/libphasediv.so: $(BUILD)/lib/$(SONAME)
$(BUILD)/lib/libphasediv-client.so: $(BUILD)/lib/$(CLIENT_SONAME)
$(BUILD)/lib/libphasediv.so $(BUILD)/lib/libphasediv-client.so:
	ln -sf $(<F) $@

# These are linked first, and daemon/sensing.c keeps them in the cache up to the last. They have what the host runs for
# a pair on a GPU, less the files that pd_sensor_rehearse alone keeps warm.
HOT_SOURCES := $(patsubst %,%.c,$(addprefix proto/shm/,frames results wait) \
	$(addprefix proto/wire/,figures frames message output results wire) \
	$(addprefix lib/pipeline/,pairing/cameras pairing/matcher pairing/pairing pipeline result_message) \
	$(addprefix lib/estimator/,coefficients estimate leg loading mirror problem renewal slew_limit track trackers waves) \
	$(addprefix lib/optics/,detector fitted_modes validation) lib/motion/meters lib/motion/motion \
	$(addprefix daemon/,age arrival_estimator counters intake publisher sensing)) \
	$(filter %/tracker.cu %/mailbox.cu %/transfer.cu,$(LIBRARY_SOURCES)) kernels/math/warmth.c
$(BUILD)/bin/phasedivd: $(call objects,$(HOT_SOURCES) $(call sources,daemon,*.c)) $(ARCHIVE)
$(BUILD)/bin/phasediv: $(call objects,$(call sources,tools/cli,*.c)) $(BRIDGES) $(ARCHIVE)
$(BUILD)/bin/phasediv-bench: $(call objects,$(BENCH_SOURCES)) $(BRIDGES) $(ARCHIVE)
$(PROGRAMS):
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(BUILD)/lib/libtest-support.a $(BRIDGES) $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) -o $@ $^ $(call pkg_config,--libs check) $(LIBS)

$(BUILD)/tests/%.so: $(BUILD)/obj/tests/preload/%.c.o
	@mkdir -p $(@D)
	$(CC) -shared $(SANITIZERS) $(LDFLAGS) -o $@ $^ -ldl -pthread

# For scripts/fuzz, which gives the options.
$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.c.o $(BRIDGES) $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LIBS)

# ThreadSanitizer makes the arithmetic twenty times slower. It still sees a sensor or a restorer being used, anchors
# changing hands, and pixels being read.
THREAD_CHECKED := lib/pipeline/% $(patsubst %,lib/estimator/%.c,sensor estimate renewal track trackers anchor saved_state) \
	lib/restore/restorer.c kernels/backends/cpu/load.c kernels/backends/cpu/tracker.c kernels/math/helper.c
is_arithmetic = $(and $(filter thread,$(SANITIZE)),$(filter kernels/% lib/%,$(filter-out $(THREAD_CHECKED),$(1))))

# This changes no value. Without it gcc vectorises no loop that has arithmetic under a condition.
$(BUILD)/obj/kernels/backends/cpu/%: private ALL_CFLAGS += -fno-trapping-math

$(BUILD)/obj/%.c.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(CCACHE) $(CC) $(filter-out $(if $(call is_arithmetic,$<),$(SANITIZERS)),$(ALL_CFLAGS)) -MMD -MP -c -o $@ $<

$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/flags
	@mkdir -p $(@D)
	$(CCACHE) $(NVCC) $(ALL_NVCCFLAGS) -MMD -MP -c -o $@ $<

# $(call keep,WORDS): makes them the target's lines, and leaves it untouched if they already are.
keep = mkdir -p $(@D) && { printf '%s\n' $(1) | cmp -s - $@ || printf '%s\n' $(1) >$@; }

# A change here rebuilds everything.
$(BUILD)/flags: FORCE | $(BUILD)/options
ifeq ($(CUDA),1)
	@! $(NVCC) --version | grep -E 'release (([0-9]|1[01])\.|12\.0,)' || \
		{ echo "$(NVCC) is older than CUDA 12.1; set NVCC to a newer one, or CUDA=0 for no GPU" >&2; exit 1; }
endif
	@$(call keep,$(call quoted,$(CC) $(ALL_CFLAGS) $(if $(filter 1,$(CUDA)),$(NVCC) $(ALL_NVCCFLAGS)) $(LDFLAGS)))

# In make's syntax. Each gives way to the command line and the environment.
$(BUILD)/options: FORCE
	@$(call keep,$(foreach name,$(OPTIONS),'ifneq ($$(origin $(name)),environment)' 'define $(name)' \
		$(call quoted,$(subst $$,$$$$,$($(name)))) endef endif))

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
for_packaging = $(foreach name,BUILD VERSION SONAME CLIENT_SONAME PREFIX LIBDIR DESTDIR,$(name)=$(call quoted,$($(name))))

install: all
	@$(for_packaging) packaging/install

uninstall:
	@$(for_packaging) packaging/install --remove

deb: all
	@$(for_packaging) packaging/deb

wheel: all
	@$(foreach name,BUILD $(OPTIONS),$(name)=$(call quoted,$($(name)))) \
		WHEEL_PROGRAMS='$(PROGRAMS)' packaging/wheel/pack

# For pip, through packaging/wheel/hooks.py. A wheel for other machines leaves Aravis out, since auditwheel would add
# one half of GLib to it and take the other from the system.
WHEEL_PROGRAMS ?= $(PROGRAMS) $(ARAVIS_PROGRAMS)
wheel-files: $(WHEEL_PROGRAMS) $(BUILD)/lib/$(SONAME)
	@install -Ds -t $(call quoted,$(DESTDIR)/bin) $(WHEEL_PROGRAMS)
	@install -Ds -t $(call quoted,$(DESTDIR)/lib) $(BUILD)/lib/$(SONAME)

print-cflags:
	@echo $(ALL_CFLAGS)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
