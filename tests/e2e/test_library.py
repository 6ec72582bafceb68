"""libphasediv.so and the public headers. scripts/test-install uses them as installed."""

import json
import subprocess
import unittest

from command_case import PHASEDIV, ROOT

LIBRARY = PHASEDIV.parents[1] / "lib/libphasediv.so"
INCLUDES = [f"#include <phasediv/{header.name}>\n" for header in sorted((ROOT / "include/phasediv").glob("*.h"))]
PC_FILE = (ROOT / "packaging/phasediv.pc.in").read_text()
CFLAGS = [f"-I{ROOT}/include", *(word for word in PC_FILE.split() if word.startswith("-D"))]


class Library(unittest.TestCase):
    def output(self, *command, source: str = "") -> str:
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def declared(self) -> set[str]:
        """By a compiler's reading of the headers, which the build does not use."""
        dump = ["clang", *CFLAGS, "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "-"]
        return {
            node["name"]
            for node in json.loads(self.output(*dump, source="".join(INCLUDES)))["inner"]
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
        self.assertIn("[libphasediv.so.0]", dynamic)
        self.assertNotIn("[libcu", dynamic)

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
