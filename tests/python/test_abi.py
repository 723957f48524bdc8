"""What a release promises for ever: structs, constants, functions, operands and keys.

tests/golden/abi.txt has a line for each, which may gain items but never lose or reorder one.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import pytest
from conftest import Tuner

from visops import _native

ROOT = Path(__file__).resolve().parents[2]
HEADERS = sorted((ROOT / "include/visops").glob("*.h"))
SOURCE = re.sub(r"/\*.*?\*/", "", "".join(h.read_text() for h in HEADERS), flags=re.DOTALL)
STRUCTS = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", SOURCE, re.DOTALL))
DECLARATION = r"^VISOPS_API ([^;(]*?)(\w+)(\([^;]*?\))(?:\s+VISOPS_FORMAT\(\d\))?;"
FUNCTIONS = re.findall(DECLARATION, SOURCE, re.MULTILINE)
C11 = ["cc", "-x", "c", "-std=c11"]
CXX11 = ["c++", "-x", "c++", "-std=c++11"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wpadded", "-Werror", f"-I{ROOT}/include"]
Facts = dict[str, list[str]]

PROGRAM = """#include <visops/visops.h>
#include <stddef.h>
#include <stdio.h>
#define FIELD(type, field) printf("%zu %zu\\n", offsetof(type, field), sizeof ((type *)0)->field)
#define START(type, init) { type s = init; dump((unsigned char *)&s, sizeof s); }
static void dump(const unsigned char *bytes, size_t size) {
    while (size--)
        printf("%02x", *bytes++);
    puts("");
}
int main(void) {
"""


@pytest.fixture(params=[C11, CXX11], ids=["c", "c++"])
def compiler(request: pytest.FixtureRequest) -> list[str]:
    if not shutil.which(request.param[0]):
        pytest.skip(f"there is no {request.param[0]}")
    return list(request.param)


def output_of(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fields_of(body: str) -> list[tuple[str, str]]:
    """Each field's type and name."""
    fields = []
    for declaration in body.split(";")[:-1]:
        found = re.fullmatch(r"\s*((?:const )?\w+) (.*)", declaration, re.DOTALL)
        assert found, declaration
        for pointer, name, bounds in re.findall(r"(\*(?:const \*)?)?(\w+)([^,]*)", found[2]):
            fields.append((found[1] + pointer.replace(" ", "") + bounds, name))
    return fields


def default_of(kind: str, raw: bytes) -> str:
    if not any(raw):
        return ""
    is_wide = "int64_t" in kind
    code: Literal["d", "q", "i"] = "d" if "double" in kind else "q" if is_wide else "i"
    return " = " + ",".join(str(value) for value in memoryview(raw).cast(code))


def function_facts() -> Facts:
    """Signatures without the parameters' names, and typedefs."""
    inline = re.findall(r"(?:static inline|VISOPS_VIEW) (\w+ )(\w+)(\(.*?\))", SOURCE, re.DOTALL)
    facts = {}
    for result, name, parameters in FUNCTIONS + inline:
        types = re.sub(r" ?\w+(?<!void)(?=[,)])", "", " ".join(parameters[1:].split()))
        facts[name] = [f"{result}({types}"]
    for typedef in re.findall(r"typedef ((?!struct)[^;]*);", SOURCE):
        facts[re.findall(r"visops_\w+(?=\)|$)", typedef)[0]] = [" ".join(typedef.split())]
    return facts


def layout_facts(compiler: list[str]) -> Facts:
    """Constants, and each field's offset and default, as a program from the compiler sees them."""
    groups = {"limits": re.findall(r"#define (\w+) \d", SOURCE)}
    for body in re.findall(r"enum \{(.*?)\}", SOURCE, re.DOTALL):
        names = re.findall(r"(\w+) =", body)
        assert len(names) == body.count(",") + 1, "each value must be explicit"
        groups[f"enum {names[0]}"] = names
    calls = [f'printf("%d\\n", {name})' for names in groups.values() for name in names]
    for struct, body in STRUCTS.items():
        init = f"{struct.upper()}_INIT"
        calls.append(f"START({struct}, {init})" if init in SOURCE else 'puts("")')
        calls += [f"FIELD({struct}, {name})" for _, name in fields_of(body)]
    output_of(*compiler, *STRICT, "-o", "abi", "-", stdin=PROGRAM + ";\n".join(calls) + ";}\n")
    lines = iter(output_of("./abi").splitlines())

    facts = {key: [f"{name} = {next(lines)}" for name in names] for key, names in groups.items()}
    for struct, body in STRUCTS.items():
        start, facts[struct] = bytes.fromhex(next(lines)), []
        assert fields_of(body)[0] == ("uint64_t", "struct_size")
        assert int.from_bytes(start[:8], "little") == len(start)
        assert struct != "visops_tensor" or len(start) == 152, "it never grows"
        for kind, name in fields_of(body):
            assert re.match(r"(const )?(u?int\d\d_t|double|char|void|visops_)", kind), kind
            offset, size = map(int, next(lines).split())
            if name not in ("struct_size", "reserved"):  # which a later release may change
                default = default_of(kind, start[offset : offset + size])
                facts[struct].append(f"{offset} {kind} {name}{default}")
    return facts


def line_facts(tuner: Tuner) -> Facts:
    """The order and the defaults of keys make up the canonical lines that databases hold."""
    facts = {}
    for op in tuner.json("ops"):
        facts[f"{op['name']} operands"] = [
            f"{index} {operand['name']}" for index, operand in enumerate(op["operands"])
        ]
        facts[f"{op['name']} keys"] = [
            key["name"]
            + ("" if key["default"] is None else f"={key['default']}")
            + ("" if key["affects_speed"] else " (not in the key)")
            for key in op["keys"]
        ]
    return facts


def test_the_released_interface_only_grows(compiler: list[str], tuner: Tuner) -> None:
    today = layout_facts(compiler) | function_facts() | line_facts(tuner)
    golden = (ROOT / "tests/golden/abi.txt").read_text()
    for line in golden.splitlines():
        name, items = line.split(": ")
        remaining = iter(today.get(name, []))
        for item in items.split("; "):
            assert item in remaining, f"{name} no longer has '{item}' in its place"

    grown = Path("abi.txt").absolute()
    grown.write_text("".join(f"{name}: {'; '.join(today[name])}\n" for name in sorted(today)))
    assert grown.read_text() == golden, f"to promise the additions, copy {grown} to tests/golden"


def test_each_header_stands_alone(compiler: list[str]) -> None:
    for header in HEADERS:
        include = f"#include <visops/{header.name}>\n"
        output_of(*compiler, *STRICT, "-fsyntax-only", "-", stdin=2 * include)


def test_the_library_exports_just_the_declared_functions() -> None:
    symbols = output_of("nm", "--dynamic", "--defined-only", os.environ["VISOPS_LIBRARY"])
    exported = {line.split()[-1] for line in symbols.splitlines()}
    assert exported == {name for _, name, _ in FUNCTIONS}


def test_the_package_mirrors_the_structs() -> None:
    facts = layout_facts(C11)
    for struct in _native.Sized.__subclasses__():
        name = "visops" + re.sub("[A-Z]", r"_\g<0>", struct.__name__.removesuffix("Start")).lower()
        declared = [item.split(" = ")[0].split() for item in facts[name]]
        fields = [field for field, _ in struct._fields_ if field != "reserved"]
        mirrored = [(getattr(struct, field).offset, field) for field in fields]
        whole = len(mirrored) if struct is _native.SkuStart else None
        assert mirrored == [(int(words[0]), words[-1]) for words in declared[:whole]]
