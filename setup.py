"""Builds torchkem's native code with ninja: the ops library, and the module that describes it."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"
OPS, BUILD_INFO = "torchkem.libtorchkem", "torchkem._build_info"

# In link order, so that a function that several levels share is taken from the portable one.
LEVELS = {"portable": ""}
if platform.machine() == "x86_64":
    LEVELS |= {"avx2": "-mavx2 -mbmi2", "avx512": "-mavx2 -mbmi2 -mavx512bw -mavx512vl"}


def find_nvcc() -> str | None:
    if os.environ.get("TORCHKEM_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if nvcc is None and os.environ.get("TORCHKEM_CUDA") == "1":
        raise SystemExit("TORCHKEM_CUDA=1, but there is no nvcc. Put it on PATH, or set CUDA_HOME.")
    return nvcc


def cuda_library_directories(nvcc: str) -> list[str]:
    """Asked of nvcc, which may be a wrapper script far from its toolkit."""
    plan = subprocess.run([nvcc, "--dryrun", "empty.o"], capture_output=True, text=True, check=True).stderr
    return [flag for flag in shlex.split(re.findall(r"LIBRARIES=(.*)", plan)[0]) if flag.startswith("-L")]


def cuda_architectures() -> list[str]:
    """Names such as sm_90 for machine code and compute_90 for PTX, from TORCH_CUDA_ARCH_LIST."""
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or "8.0 9.0+PTX"
    names = []
    for entry in wanted.replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST must be like '8.0 9.0+PTX', got '{entry}' in it.")
        if int(match[1]) < 8:
            print(f"torchkem: leaving out CUDA architecture {entry}; the kernels need 8.0 or newer")
            continue
        names += [f"{kind}_{match[1]}{match[2]}" for kind in (("sm", "compute") if match[3] else ("sm",))]
    if not names:
        raise SystemExit(f"torchkem needs CUDA architecture 8.0 or newer, but TORCH_CUDA_ARCH_LIST is '{wanted}'.")
    return names


class Plan:
    """A ninja file. Ninja rebuilds a target when its command, its source or a header changes."""

    def __init__(self) -> None:
        self.lines = [
            "rule compile\n  command = $tool -MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc",
            "  description = $out",
            "rule link\n  command = $tool -shared $in -o $out $libraries\n  description = $out",
        ]

    def compile(self, tool: list[str], sources: list[Path], folder: str) -> list[str]:
        objects = [f"{folder}/{source.parent.name}/{source.stem}.o" for source in sources]
        for source, target in zip(sources, objects, strict=True):
            escaped = re.sub(r"([$ :])", r"$\1", str(source))
            self.lines.append(f"build {target}: compile {escaped}\n  tool = {self.command(tool)}")
        return objects

    def link(self, tool: list[str], objects: list[str], libraries: list[str], target: str) -> None:
        self.lines.append(f"build {target}: link {' '.join(objects)}")
        self.lines.append(f"  tool = {self.command(tool)}\n  libraries = {self.command(libraries)}")

    @staticmethod
    def command(words: list[str]) -> str:
        return shlex.join(words).replace("$", "$$")


def plan_build() -> Plan:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise SystemExit("Building torchkem needs torch's headers. Install torch first.")
    torch, nvcc = Path(spec.origin).parent, find_nvcc()
    architectures = cuda_architectures() if nvcc else []
    print(f"torchkem: building for the CPU {f'and CUDA ({nvcc})' if nvcc else 'alone, without nvcc'}")

    linker = shlex.split(os.environ.get("CXX", "c++"))
    common = ["-std=c++20", "-O3", f"-I{CSRC}"]
    cxx = [*linker, *common, "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wall"]
    cxx += shlex.split(os.environ.get("CXXFLAGS", ""))
    plan = Plan()

    info, level = CSRC / "bindings/common/build_info.cpp", CSRC / "cpu/common/level.cpp"
    flags = ["-isystem", str(torch / "include"), "-DTORCH_TARGET_VERSION=0x020a000000000000"]
    flags += ["-DTORCHKEM_CUDA"] if nvcc else []
    objects = plan.compile([*cxx, *flags], [*sorted({*CSRC.glob("bindings/**/*.cpp")} - {info}), level], "bindings")
    kernels = sorted({*CSRC.glob("cpu/*/*.cpp")} - {level})
    for name, features in LEVELS.items():
        objects += plan.compile([*cxx, f"-DTORCHKEM_LEVEL={name}", *features.split()], kernels, name)

    libraries = [f"-L{torch / 'lib'}", "-ltorch_cpu", "-ldl", "-Wl,--exclude-libs,ALL", "-Wl,--no-undefined"]
    if nvcc:
        flags = [f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in architectures]
        flags += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-Xfatbin=-compress-all"]
        objects += plan.compile([nvcc, *common, *flags], sorted(CSRC.glob("cuda/*/*.cu")), "cuda")
        libraries += [*cuda_library_directories(nvcc), "-lcudart_static", "-lpthread", "-lrt"]
    plan.link(linker, objects, [*libraries, *shlex.split(os.environ.get("LDFLAGS", ""))], OPS)

    flags = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    flags += ["-O0", f'-DTORCHKEM_CUDA_ARCHITECTURES="{" ".join(architectures)}"']
    plan.link(linker, plan.compile([*cxx, *flags], [info], "info"), [], BUILD_INFO)
    return plan


class BuildWithNinja(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # The ops are a plain shared library, tied to no Python version.
        if fullname.endswith("libtorchkem"):
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        # Not build_temp: an editable install makes a new one each time, and nothing would be incremental.
        folder = CSRC.parent / "build" / "ninja"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text("\n".join(plan_build().lines) + "\n")
        jobs = os.environ.get("MAX_JOBS") or str(os.cpu_count())
        subprocess.run([os.path.join(ninja.BIN_DIR, "ninja"), "-C", folder, "-j", jobs], check=True)
        for extension in self.extensions:
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            self.copy_file(str(folder / extension.name), str(target))


setup(ext_modules=[Extension(OPS, []), Extension(BUILD_INFO, [])], cmdclass={"build_ext": BuildWithNinja})
