# phasediv-camera and phasediv-testbed, which alone need Aravis. The Makefile includes this.

ARAVIS ?= $(if $(call pkg_config,--libs --static --silence-errors aravis-0.8),1,0)
OPTIONS += ARAVIS
ARAVIS_CFLAGS := -DPD_HAVE_ARAVIS=$(ARAVIS)
CAMERA_TESTS := $(BUILD)/tests/test_camera_device $(BUILD)/tests/test_camera_frames
CAMERA_OBJECTS := $(call objects,$(addprefix tools/bridges/camera/,pixels.c sender.c stamps.c))

ifeq ($(ARAVIS),1)
ARAVIS_PROGRAMS := $(BUILD)/bin/phasediv-camera $(BUILD)/bin/phasediv-testbed
ARAVIS_CFLAGS += $(patsubst -I%,-isystem %,$(call pkg_config,--cflags aravis-0.8 gio-2.0))
ARAVIS_LIBS := $(call pkg_config,--libs aravis-0.8 gio-2.0)
CAMERA_OBJECTS += $(call objects,$(addprefix tools/bridges/,camera/device.c camera/features.c testbed/loopback.c))
endif

all: $(ARAVIS_PROGRAMS)
install deb: export ARAVIS := $(ARAVIS)
$(BUILD)/obj/tools/bridges/camera/% $(BUILD)/obj/tools/bridges/testbed/% $(BUILD)/obj/tests/unit/test_camera_%: \
	private ALL_CFLAGS += $(ARAVIS_CFLAGS)
print-cflags: ALL_CFLAGS += $(ARAVIS_CFLAGS)
$(call objects,tests/unit/test_camera_device.c): $(BUILD)/options

$(BUILD)/bin/phasediv-camera: $(call objects,$(call sources,tools/bridges/camera,*.c))
$(BUILD)/bin/phasediv-testbed: $(call objects,$(call sources,tools/bridges/testbed,*.c))
$(CAMERA_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(CAMERA_OBJECTS) $(BUILD)/lib/libtest-support.a
$(CAMERA_TESTS): private ARAVIS_LIBS += $(call pkg_config,--libs check)
$(ARAVIS_PROGRAMS) $(CAMERA_TESTS): $(BRIDGES) $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) -o $@ $(filter-out $(BRIDGES) $(ARCHIVE),$^) $(BRIDGES) $(ARCHIVE) $(LIBS) $(ARAVIS_LIBS)
