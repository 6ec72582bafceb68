"""libphasediv.so, libphasediv-client.so and the public headers. scripts/test-install uses them as installed."""

import json
import os
import re
import subprocess
import unittest

from command_case import PHASEDIV, ROOT
from daemon_case import PATIENCE_S, DaemonCase

LIBRARY = PHASEDIV.parents[1] / "lib/libphasediv.so"
CLIENT_LIBRARY = LIBRARY.with_name("libphasediv-client.so")
INCLUDES = [f"#include <phasediv/{header.name}>\n" for header in sorted((ROOT / "include/phasediv").glob("*.h"))]
PC_FILE = (ROOT / "packaging/phasediv.pc.in").read_text()
CFLAGS = [f"-I{ROOT}/include", *(word for word in PC_FILE.split() if word.startswith("-D"))]

SANITIZERS = os.environ.get("SANITIZE")

# Sends a dark pair to the first endpoint, and prints the tag and the first flag of its answer from the second.
CLIENT_PROGRAM = r"""
#include <phasediv/client.h>
#ifdef WHOLE
#include <phasediv/settings.h>
#endif

static enum pd_status ask(struct pd_camera *camera, struct pd_subscriber *results, struct pd_error *err)
{
    static const uint16_t dark[256 * 256];
    const struct pd_frame frame = { dark, PD_PIXEL_U16, 256, 256 };
    struct pd_message message;
    PD_TRY(pd_subscriber_newest(results, PD_MESSAGE_HEARTBEAT, -1, &message, err));
    const struct pd_pair pair = { { frame, frame } };
    PD_TRY(pd_camera_send(camera, &pair, &(struct pd_frame_notes){ .tag = 7 }, -1, err));
    pd_subscriber_set_max_age(results, -1);
    PD_TRY(pd_subscriber_newest(results, PD_MESSAGE_COEFFICIENTS, -1, &message, err));
    const struct pd_stamp *stamp = &message.coefficients.stamp;
    printf("%d %s", (int)stamp->tag, pd_flag_text(__builtin_ctz(stamp->flags))->name);
    return PD_OK;
}

int main(int argc, char **argv)
{
#ifdef WHOLE
    (void)pd_settings_default();
#endif
    struct pd_camera *camera = NULL;
    struct pd_subscriber *results = NULL;
    struct pd_error err = { 0 };
    const int failed = argc != 3 || pd_camera_open(&camera, argv[1], &err) ||
                       pd_subscriber_open(&results, argv[2], &err) || ask(camera, results, &err);
    fputs(err.message, stderr);
    pd_subscriber_close(&results);
    pd_camera_close(&camera);
    return failed;
}
"""


class ToolCase(unittest.TestCase):
    def output(self, *command, source: str = "") -> str:
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False, timeout=PATIENCE_S)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def needed(self, binary) -> set[str]:
        """The libraries that it names, without their versions or a sanitizer's runtime."""
        names = re.findall(r"\(NEEDED\).*\[(lib.+?)\.so", self.output("readelf", "--dynamic", binary))
        return {name for name in names if not (SANITIZERS and name.endswith("san"))}


class Library(ToolCase):
    def declared(self, includes: list[str] = INCLUDES) -> set[str]:
        """By a compiler's reading of the headers, which the build does not use."""
        dump = ["clang", *CFLAGS, "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "-"]
        return {
            node["name"]
            for node in json.loads(self.output(*dump, source="".join(includes)))["inner"]
            if node["kind"] in ("FunctionDecl", "VarDecl")
            and node.get("storageClass") != "static"
            and node["name"].startswith("pd_")
        }

    def test_it_exports_what_the_headers_declare_and_nothing_else(self):
        exported = set(self.output("nm", "-D", "--defined-only", "--just-symbols", LIBRARY).split())
        self.assertEqual(exported, self.declared())
        self.assertLess({"pd_sensor_create", "pd_camera_open"}, exported)

    def test_it_has_its_soname_and_needs_no_cuda_library(self):
        dynamic = self.output("readelf", "--dynamic", LIBRARY)
        self.assertIn("[libphasediv.so.1]", dynamic)
        self.assertNotIn("[libcu", dynamic)

    def test_the_client_library_exports_what_its_headers_declare_and_nothing_else(self):
        exported = set(self.output("nm", "-D", "--defined-only", "--just-symbols", CLIENT_LIBRARY).split())
        self.assertEqual(exported, self.declared(["#include <phasediv/client_bytes.h>\n"]))
        self.assertLess({"pd_camera_open", "pd_subscriber_next_bytes", "pd_message_decode"}, exported)

    def test_the_client_library_has_its_soname_and_needs_only_zeromq(self):
        self.assertIn("[libphasediv-client.so.1]", self.output("readelf", "--dynamic", CLIENT_LIBRARY))
        self.assertEqual(self.needed(CLIENT_LIBRARY), {"libzmq", "libc"})

    def test_each_header_compiles_alone(self):
        strict = [*CFLAGS, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
        for include in INCLUDES:
            for compiler in (["cc", "-std=c11", "-xc"], ["c++", "-std=c++11", "-xc++"]):
                with self.subTest(include=include, compiler=compiler[0]):
                    self.output(*compiler, *strict, "-", source=include + include + "int main(void) { return 0; }\n")

    def test_cpp_sees_every_function_under_its_c_name(self):
        names = self.declared()
        source = "".join(INCLUDES) + "".join(f"auto use_{name} = &{name};\n" for name in names)
        assembly = self.output("c++", *CFLAGS, "-S", "-o-", "-xc++", "-", source=source)
        self.assertEqual(names - set(assembly.split()), set())


class Linking(ToolCase, DaemonCase):
    def test_a_program_talks_to_a_daemon_through_either_library_or_both(self):
        self.start_daemon()
        program = self.folder / "client"
        flags = [*CFLAGS, f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}"]
        flags += ["-Wl,--as-needed,--no-copy-dt-needed-entries", *([f"-fsanitize={SANITIZERS}"] if SANITIZERS else [])]
        both = {"libphasediv-client", "libphasediv"}
        for words, needed in [
            (["-lphasediv-client"], {"libphasediv-client"}),
            (["-lphasediv"], {"libphasediv"}),
            (["-DWHOLE", "-lphasediv-client", "-lphasediv"], both),
            (["-DWHOLE", "-Wl,--no-as-needed", "-lphasediv", "-lphasediv-client"], both),
        ]:
            with self.subTest(words):
                self.output("cc", *flags, "-xc", "-", *words, "-o", program, source=CLIENT_PROGRAM)
                self.assertEqual(self.needed(program), {"libc", *needed})
                said = self.output(program, self.endpoint("frames"), self.endpoint("coefficients"))
                self.assertEqual(said, "7 no_light")
